"""Learning the bias of SU(3)."""
