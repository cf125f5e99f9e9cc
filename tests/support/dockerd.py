"""A private Docker daemon, which touches none of the machine's networking."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import ENCLOSED, need, need_root, wait_until


@dataclass
class Daemon:
    address: str
    process: subprocess.Popen

    def kill(self):
        os.killpg(self.process.pid, signal.SIGKILL)


@contextlib.contextmanager
def private_dockerd():
    program = need("dockerd")
    need_root("dockerd")
    directory = Path(tempfile.mkdtemp(prefix="dockerd-"))  # short, for the sake of the socket's path
    address = f"unix://{directory}/docker.sock"
    (directory / "daemon.json").write_text("{}")
    argv = [
        program,
        "-H",
        address,
        "--bridge=none",
        "--iptables=false",
        "--ip-forward=false",
        "--ip-masq=false",
    ]
    argv += [f"--data-root={directory}/data", f"--exec-root={directory}/exec", f"--pidfile={directory}/pid"]
    argv += [f"--config-file={directory}/daemon.json"]
    with (directory / "log").open("w") as log:
        daemon = subprocess.Popen(["timeout", "2h", *ENCLOSED, *argv], stdout=log, stderr=log)
    try:
        wait_until(
            lambda: daemon.poll() is not None or "API listen" in (directory / "log").read_text(), "dockerd"
        )
        assert daemon.poll() is None, (directory / "log").read_text()
        yield Daemon(address, daemon)
    finally:
        daemon.terminate()
        daemon.wait()
        shutil.rmtree(directory, ignore_errors=True)
