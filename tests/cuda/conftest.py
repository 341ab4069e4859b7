"""A GPU that is the host: the real engine and cuda-bindings, over a stand-in for the driver."""

import ctypes
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from l2hmc.kernels.cache import cached_code
from l2hmc.kernels.cuda import driver

HERE = Path(__file__).parent


def _library(folder, source, *flags):
    path = folder / f"{len(list(folder.iterdir()))}.so"

    def build():
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", *flags, "-xc++", "-", "-o", path]
        subprocess.run(command, input=source.encode(), check=True)
        return path.read_bytes()

    path.write_bytes(cached_code(f"g++ {flags} {source}", build))
    return path


@pytest.fixture(scope="session")
def host_driver(tmp_path_factory):
    internal = pytest.importorskip("cuda.bindings._internal.driver")
    if shutil.which("nvidia-smi"):
        pytest.skip("cuda-bindings keeps the first driver that it loads, and there is a real one")
    folder = tmp_path_factory.mktemp("cuda")
    library = ctypes.CDLL(str(_library(folder, (HERE / "driver.cpp").read_text(), "-O2")))
    with pytest.MonkeyPatch.context() as patch:
        loaded = SimpleNamespace(_handle_uint=library._handle)
        patch.setattr(internal, "load_nvidia_dynamic_lib", lambda name: loaded)
        driver._call("driver", "cuInit", 0)
    library.folder = folder
    return library


@pytest.fixture
def shim(host_driver, monkeypatch):
    """A test may `edit` the sources to plant a bug. Each is also compiled for real GPUs."""
    shim = SimpleNamespace(edit=lambda source: source, reseed=host_driver.reseed)
    with_nvrtc = driver.machine_code
    shim.variable = lambda name: ctypes.c_long.in_dll(host_driver, name)
    shim.count = lambda name: shim.variable(name).value

    def machine_code(source, architecture):
        assert all(with_nvrtc(source, sm).startswith(b"\x7fELF") for sm in (80, 90))
        whole = (HERE / "kernel.h").read_text() + shim.edit(source)
        return bytes(_library(host_driver.folder, whole, "-O0")) + b"\0"

    monkeypatch.setattr(driver, "machine_code", machine_code)
    driver._gpu.cache_clear()
    ctypes.c_int.in_dll(host_driver, "devices").value = 1
    yield shim
    ctypes.c_int.in_dll(host_driver, "devices").value = 0
    shim.variable("capability").value, shim.variable("version").value = 90, 13000
