"""Training the learned sampler: its weights, the loss, the schedules and the loop."""
