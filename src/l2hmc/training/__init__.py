"""Training the learned leapfrog: its weights, the loss, the schedules and the loop."""
