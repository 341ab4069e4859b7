"""The learned bias: a potential that lowers the barrier between sectors."""
