"""What the recipes share: their size, their folder, and a way to run the command."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SMALL: bool = bool(os.environ.get("L2HMC_SMALL"))
_SCRATCH = TemporaryDirectory()
# A full run is kept, so that rendering again goes on with it.
FOLDER: Path = Path(_SCRATCH.name) if SMALL else Path(__file__).parents[1] / "outputs" / "recipes"


def l2hmc(words: str, if_small: str = "") -> str:
    """Runs `l2hmc WORDS` in the recipes' folder, with further words for the small size.

    It returns what the command prints.
    """
    FOLDER.mkdir(parents=True, exist_ok=True)
    arguments = shlex.split(f"{words} {if_small * SMALL}")
    return subprocess.check_output(
        [sys.executable, "-m", "l2hmc", *arguments], cwd=FOLDER, text=True
    )
