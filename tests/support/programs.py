"""Finds the real programs that tests run against."""

import contextlib
import itertools
import os
import random
import shutil
import socket
import time

import pytest

# Namespaces that take a program's mounts and children with it, however it ends.
ENCLOSED = ("unshare", "--mount", "--pid", "--fork", "--mount-proc")
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# Each test worker has its own ports, below those that the kernel gives to outgoing connections.
_PORTS = itertools.cycle(random.sample(range(10_000 + 1000 * WORKER, 11_000 + 1000 * WORKER), 1000))


def need(program):
    """The program's path. Skips the test, with the reason, where it is not installed."""
    found = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    return found or pytest.skip(f"{program} is not installed")


def need_root(why):
    if os.geteuid() != 0:
        pytest.skip(f"needs root: {why}")


def free_port():
    """A different port at each call. The kernel's own choice can repeat until a server has bound it."""
    for port in itertools.islice(_PORTS, 1000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("all of this worker's ports are in use")


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
