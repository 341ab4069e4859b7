"""The loss, and the schedules of beta and of the learning rate."""
