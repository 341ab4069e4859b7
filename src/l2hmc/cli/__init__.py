"""The `l2hmc` command."""

import signal
import sys

from l2hmc.errors import L2hmcError


def main() -> None:
    try:
        from l2hmc.cli import run

        run.main(sys.argv[1:])
    except L2hmcError as error:
        if error.show_traceback:
            raise
        print(f"l2hmc: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as stop:
        print("l2hmc: stopped. The same command with the same outdir= goes on.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
