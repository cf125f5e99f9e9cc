"""Finds and downloads Debian packages through the host's mirror, with an apt state of its own."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from orchestrator.host import files, passthrough
from tests.rocm.programs import call

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_URI_LINE = re.compile(r"^'\S+' (([^_]+)_([^_]+)_\S+) (\d+) SHA256:(\w+)$", re.M)


class Package(NamedTuple):
    name: str
    version: str
    suite: str
    file: str
    size: int
    sha256: str


class Archive:
    """Keeps the host's proxy settings, but not its hooks or pins. It installs nothing."""

    def __init__(self, state, suites, host):
        mirror = passthrough.debian_mirror(host)
        if not mirror:
            raise RuntimeError("the host's apt sources name no Debian mirror; set ORCH_DEBIAN_MIRROR")
        self._empty = state / "empty"
        for directory in (state / "lists/partial", state / "cache", self._empty):
            directory.mkdir(parents=True)
        (state / "status").touch()
        sources = (f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in suites)
        (state / "sources.list").write_text("".join(sources))
        settings = {
            "Dir::State": state,
            "Dir::State::lists": state / "lists",
            "Dir::State::status": state / "status",
            "Dir::Cache": state / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Cache::srcpkgcache": "",
            "Dir::Etc::sourcelist": state / "sources.list",
            "Dir::Etc::sourceparts": self._empty,
            "Dir::Etc::preferences": state / "preferences",
            "Dir::Etc::preferencesparts": self._empty,
            "APT::Sandbox::User": "root",
            "APT::Cache-Start": 200_000_000,
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        lines = [f'{key} "{value}";\n' for key, value in settings.items()]
        (state / "apt.conf").write_text("".join(lines) + "#clear APT::Update;\n")
        self._apt = ("apt-get", "-q", "-c", state / "apt.conf")
        call(*self._apt, "update", "--error-on=any")

    def find(self, names, suite):
        """Returns the suite's current version of each package."""
        wanted = [f"{name}/{suite}" for name in names]
        listing = call(*self._apt, "download", "--print-uris", *wanted, cwd=self._empty)
        found = [
            Package(name, unquote(version), suite, file, int(size), sha256)
            for file, name, version, size, sha256 in _URI_LINE.findall(listing)
        ]
        if missing := set(names) - {package.name for package in found}:
            raise RuntimeError(f"{suite} no longer has {', '.join(missing)}; update tests/rocm/packages.py")
        return found

    def download(self, package, cache):
        """Returns the package's file in `cache`, and fetches it unless it is there and intact."""
        deb = cache / package.file
        if not (deb.exists() and files.digest(deb) == f"sha256:{package.sha256}"):
            with files.replacing(deb) as partial:
                call(*self._apt, "download", f"{package.name}/{package.suite}", cwd=partial.parent)
        return deb
