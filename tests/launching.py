"""Starting ranks, watching them, and comparing their runs."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr

from l2hmc.storage.checkpoint import read_checkpoint
from support import histories

BIN = Path(sys.executable).parent
LOOPBACK = {"FI_TCP_IFACE": "lo", "GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "self,sm"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launcher(backend):
    if backend in ("mpi", "horovod"):
        return [BIN / "mpiexec", "-n", "2", sys.executable]
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [BIN / "torchrun", "--nproc-per-node=2", *address]


@contextmanager
def started(command, **environment):
    process = psutil.Popen(
        list(map(str, command)),
        env=os.environ | LOOPBACK | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                each.kill()


def finish(command, status=0):
    with started(command) as process:
        said = process.communicate(timeout=400)[0]
    assert (process.returncode == 0) == (status == 0), said
    return said


def logged(process, path, text):
    def condition():
        assert process.poll() is None, process.communicate()[0]
        return Path(path).exists() and text in Path(path).read_text()

    return condition


def ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def assert_alike(first, second, tolerance):
    weights = [read_checkpoint(Path(run, "checkpoint.h5")).arrays for run in (first, second)]
    for name in [name for name in weights[0] if name.startswith(("params", "buffers"))]:
        np.testing.assert_allclose(weights[0][name], weights[1][name], 0, tolerance, err_msg=name)
    ours, theirs = histories(first), histories(second)
    assert list(ours) == list(theirs)
    for stage in ours:
        xr.testing.assert_allclose(ours[stage], theirs[stage], rtol=tolerance, atol=tolerance)


@contextmanager
def host(name, peer=None):
    """A host of its own, as the words that run a command on it. It reaches nothing but a `peer`."""
    if subprocess.run(["unshare", "--net", "--uts", "true"], capture_output=True).returncode:
        pytest.skip("this user may not make network namespaces")
    with started(["unshare", "--net", "--uts", "sh", "-c", "echo; exec sleep 3000"]) as holder:
        holder.stdout.readline()
        inside = ["nsenter", "--target", str(holder.pid), "--net", "--uts"]

        def run(there, words):
            subprocess.run([*there, *words.split()], check=True)

        run(inside, f"hostname {name}")
        run(inside, "ip link set lo up")
        if peer:
            run(inside, f"ip link add wire type veth peer name wire netns {peer[2]}")
            for there, own in ((peer, "10.1.0.1"), (inside, "10.1.0.2")):
                run(there, f"ip address add {own}/24 dev wire")
                run(there, "ip link set wire up")
        yield inside
