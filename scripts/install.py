"""Installs l2hmc from its checkout into the environment of the Python that runs this.

python scripts/install.py job [ARGUMENTS]    what `l2hmc ARGUMENTS` needs
python scripts/install.py all                every part that this platform has
"""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT, CONSTRAINTS = ROOT / "pyproject.toml", ROOT / "constraints.txt"
CPU_BUILDS = "https://download.pytorch.org/whl/cpu"
CUDA_12_BUILDS = "https://download.pytorch.org/whl/cu126"

PROJECT = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
(TORCH,) = (line for line in PROJECT["dependencies"] if line.startswith("torch"))
PARTS = {
    "base": [line for line in PROJECT["dependencies"] if line != TORCH],
    "torch": [TORCH],
    **PROJECT["optional-dependencies"],
}
HAS_GPU = bool(shutil.which("nvidia-smi"))
# The pinned versions are known to have wheels only here. CUDA builds pin packages of their own.
PLATFORM = (sys.platform, platform.machine(), *sys.version_info[:2])
PINNED = PLATFORM == ("linux", "x86_64", 3, 11) and not HAS_GPU


def pip(*arguments: str, quietly: bool = False) -> bool:
    pins = ["--constraint", str(CONSTRAINTS)] * PINNED
    options = ["--quiet", "--no-compile", "--prefer-binary", "--disable-pip-version-check", *pins]
    command = [sys.executable, "-m", "pip", "install", *options, *arguments]
    return not subprocess.run(command, capture_output=quietly).returncode


def take_cpu_build_of_torch() -> None:
    """On Linux, PyPI's build brings several GB of CUDA."""
    (pin,) = (line for line in CONSTRAINTS.read_text().split() if line.startswith("torch=="))
    if not (
        pip("--no-deps", f"{pin}+cpu", quietly=True)  # from a mirror, if pip has one
        or pip("--no-deps", "--index-url", CPU_BUILDS, TORCH)
    ):
        print("No CPU build of PyTorch was found, so the large one is taken.", file=sys.stderr)


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def needs_cuda_12() -> bool:
    """CUDA 13 needs a driver of 580 or later, and a compute capability of 7.5 or more."""
    asked = output_of(
        "nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"
    )
    found = re.findall(r"(\d+)[\d.]*, (\d+\.\d)", asked)
    return any(int(driver) < 580 or float(capability) < 7.5 for driver, capability in found)


def cuda_part() -> str:
    """PyTorch's CUDA builds pin the major version of cuda-bindings. TensorFlow's is CUDA 12."""
    built = output_of(sys.executable, "-c", "import torch; print(torch.version.cuda)")
    return "cuda12" if HAS_GPU and not built.startswith("13") else "cuda"


def stamp(part: str) -> Path:
    versions = hashlib.sha256(PYPROJECT.read_bytes() + CONSTRAINTS.read_bytes()).hexdigest()
    return Path(sys.prefix, "l2hmc-parts", f"{part}-{versions[:12]}")


def install(parts: list[str]) -> bool:
    if not (parts := [part for part in parts if not stamp(part).exists()]):
        return True
    print(f"Installing {', '.join(parts)} into {sys.prefix}", file=sys.stderr, flush=True)
    if "torch" in parts and sys.platform == "linux" and not HAS_GPU:
        take_cpu_build_of_torch()
    if "torch" in parts and HAS_GPU and needs_cuda_12():
        pip("--index-url", CUDA_12_BUILDS, TORCH)
    if not pip(*(line for part in parts for line in PARTS[part])):
        return False
    if "base" in parts and not pip("--no-deps", "--editable", str(ROOT)):
        return False
    for part in parts:
        stamp(part).parent.mkdir(exist_ok=True)
        stamp(part).touch()
    return True


def install_for_job(arguments: list[str]) -> bool:
    parts = output_of(sys.executable, "-m", "l2hmc.cli.needs", *arguments).split()
    on_gpu = HAS_GPU and {"torch", "tensorflow"} & set(parts)
    parts += ["tensorflow-cuda"] * (HAS_GPU and "tensorflow" in parts)
    has_cuda = stamp("cuda").exists() or stamp("cuda12").exists()
    settled = has_cuda and all(stamp(part).exists() for part in parts)
    return install(parts) and (settled or not on_gpu or install([cuda_part()]))


def main(what: str, *arguments: str) -> None:
    if not install(["base"]):
        sys.exit(1)
    if what == "job":
        sys.exit(not install_for_job(list(arguments)))
    if not install(["torch"]):
        sys.exit(1)
    unwanted = {"cuda", "cuda12"} - {cuda_part()} | (set() if HAS_GPU else {"tensorflow-cuda"})
    extras = [extra for extra in PARTS if extra not in unwanted]
    if not install(extras):
        left_out = [extra for extra in extras if not install([extra])]
        print(f"Left out, as pip cannot install it here: {', '.join(left_out)}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
