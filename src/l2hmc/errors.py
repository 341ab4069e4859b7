"""Failures that a user can mend. The command line prints these without a traceback."""


class L2hmcError(Exception):
    """Base of every error whose message is meant for the user."""

    show_traceback = False


class ConfigError(L2hmcError, ValueError):
    """A setting or an argument is unknown, out of range or at odds with another."""


class StorageError(L2hmcError):
    """A file or a run folder cannot be read or written."""


class DamagedHistoryError(StorageError):
    """A history is missing, cut short, or not what was written."""


class DeviceError(L2hmcError):
    """A GPU cannot be used, or computes wrongly."""


class SolverError(L2hmcError):
    """The Dirac equation could not be solved."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class Abandoned(Interrupted):
    """A signal stopped a long step, which has changed nothing."""
