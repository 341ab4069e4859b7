"""`l2hmc analyse`: from gauge files to a run folder."""
