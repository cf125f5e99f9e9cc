"""Fetches upstream's source from Debian's archive, so that none of it is committed."""

import fnmatch
import os
import shlex
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from orchestrator.host import files, passthrough
from tests.support.programs import need

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def upstream_tarball(package, suite, host):
    """Return the cached .orig tarball of a source package. It is checked against Debian's signed index."""
    directory = host.home / "upstream" / suite
    if cached := sorted(directory.glob(f"{package}_*.orig.tar.*")):
        return cached[-1]
    directory.mkdir(parents=True, exist_ok=True)
    url, name, _, checksum = next(
        entry for entry in _files_of(package, suite, host) if fnmatch.fnmatch(entry[1], "*.orig.tar.?z")
    )
    with tempfile.TemporaryDirectory(dir=directory) as temporary:
        download = Path(temporary, name)
        urllib.request.urlretrieve(url, download)
        assert files.digest(download) == checksum.lower()
        return download.replace(directory / name)


def _files_of(package, suite, host):
    """Ask a private apt for the URL, name, size and checksum of each of the package's files."""
    with tempfile.TemporaryDirectory() as temporary:
        state = Path(temporary)
        for name in ("lists/partial", "archives/partial", "apt.conf.d", "sources.list.d", "preferences.d"):
            (state / name).mkdir(parents=True)
        mirror = passthrough.debian_mirror(host)
        (state / "sources.list").write_text(f"deb-src [signed-by={_KEYRING}] {mirror} {suite} main\n")
        settings = [f'Dir::{name} "{state}";' for name in ("Cache", "State", "Etc")]
        (state / "config").write_text("\n".join([*settings, 'APT::Sandbox::User "root";', ""]))

        def apt(*words):
            environ = {**os.environ, "APT_CONFIG": str(state / "config")}
            argv = [need("apt-get"), "-qq", "-o", "Acquire::ForceHash=SHA256", *words]
            return subprocess.check_output(argv, env=environ, cwd=state, text=True)

        # sid's index expires after a week, and a mirror may be a snapshot. The signature is still checked.
        apt("update", "--error-on=any", "-o", "Acquire::Check-Valid-Until=false")
        lines = apt("source", "--print-uris", package).splitlines()
    return [shlex.split(line) for line in lines if line.startswith("'")]
