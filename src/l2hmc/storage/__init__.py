"""What a run keeps on disk. Nothing here imports a framework."""
