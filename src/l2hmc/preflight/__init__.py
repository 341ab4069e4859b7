"""What is known before a run: its checks, its plan, its memory, and its idle settings."""
