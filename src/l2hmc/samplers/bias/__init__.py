"""The learned bias of SU(3): a potential that lowers the barrier between sectors."""
