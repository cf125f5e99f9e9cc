"""A private Podman service, with its own storage."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import need, need_root, wait_until


@contextlib.contextmanager
def private_podman():
    """Yields its DOCKER_HOST."""
    program = need("podman")
    need_root("Podman's service with a private root")
    directory = Path(tempfile.mkdtemp(prefix="podman-"))  # short, for the sake of the socket's path
    socket = directory / "podman.sock"
    # Podman raises its containers' limits by default, which a confined root may not do.
    (directory / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
    )
    argv = ["env", f"CONTAINERS_CONF={directory}/containers.conf", program]
    argv += [f"--{name}={directory}/{name}" for name in ("root", "runroot", "tmpdir", "network-config-dir")]
    # Not crun, which refuses a host that has both versions of cgroups.
    argv += [f"--runtime={need('runc')}", "--cgroup-manager=cgroupfs", "--events-backend=file"]
    argv += ["system", "service", "--time=0", f"unix://{socket}"]
    with (directory / "log").open("w") as log:
        service = subprocess.Popen(["timeout", "1h", "unshare", "--mount", *argv], stdout=log, stderr=log)
    try:
        wait_until(lambda: service.poll() is not None or socket.exists(), "Podman")
        assert service.poll() is None, (directory / "log").read_text()
        yield f"unix://{socket}"
    finally:
        service.terminate()
        service.wait()
        shutil.rmtree(directory, ignore_errors=True)
