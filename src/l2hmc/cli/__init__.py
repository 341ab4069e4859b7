"""The `l2hmc` command."""

import atexit
import gc
import io
import signal
import sys
from importlib import import_module

from l2hmc.cli.commands import command_of
from l2hmc.errors import L2hmcError

_LESS_MEMORY = "Ask for more, or use a smaller lattice or network, or fewer chains or replicas"


def _is_failed_allocation(error: Exception) -> bool:
    """NumPy, PyTorch and TensorFlow each have errors of their own for it."""
    kinds = ("OutOfMemoryError", "ResourceExhaustedError")
    words = ("allocate memory", "bad_alloc")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ in kinds
        or (isinstance(error, RuntimeError | OSError) and any(w in str(error) for w in words))
    )


def main() -> None:
    # Full collections of a framework's million objects cost seconds, while importing and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a run's name must print in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        name, arguments = command_of(sys.argv[1:])
        # Imported only now, so that each command pays for its own libraries alone.
        import_module(f"l2hmc.cli.{name}").main(arguments)
    except Exception as error:
        if _is_failed_allocation(error):
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            error = L2hmcError(f"out of memory ({cause}). {_LESS_MEMORY}")
        if not isinstance(error, L2hmcError) or error.show_traceback:
            raise
        from l2hmc.distributed.connect import abort, let_root_speak

        let_root_speak()
        print(f"l2hmc: {error}", file=sys.stderr)
        abort(1)
        sys.exit(1)
    except KeyboardInterrupt as stop:
        print("l2hmc: stopped. Repeat the command with the same folder to go on.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
