import pytest

from l2hmc.cli import analyse as command
from support import histories


@pytest.fixture
def analyse(capsys):
    """Returns the exit status, what was said, and the history."""

    def run(*arguments, output="out"):
        status, _ = 0, capsys.readouterr()
        try:
            command.main([*map(str, arguments), "-o", output])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr()), histories(output)["files"]

    return run
