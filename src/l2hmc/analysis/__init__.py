"""From histories to estimates, comparisons and plots. Nothing here imports a framework."""
