"""A large conda package of the old format, which orch inflates itself."""

import hashlib
import io
import json
import random
import tarfile

import pytest

from orchestrator.host import files
from tests.support.projects import text_in, write_matrix
from tests.support.upstreams import served

FILE = "bulky-1.0-0.tar.bz2"


def publish(channel, word):
    """Returns the package's hash. Its bulk is among the metadata, so that the image stays small."""
    index = {
        "name": "bulky",
        "version": "1.0",
        "build": "0",
        "build_number": 0,
        "subdir": "noarch",
        "depends": [],
    }
    contents = {
        "info/index.json": json.dumps(index).encode(),
        "info/files": b"share/word\n",
        "info/bulk": random.Random(0).randbytes(30_000_000),
        "share/word": word.encode(),
    }
    package = channel / "noarch" / FILE
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2", compresslevel=1) as archive:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    record = index | {"sha256": digest, "size": package.stat().st_size}
    files.write(channel / "noarch/repodata.json", json.dumps({"packages": {FILE: record}}))
    files.write(channel / "linux-64/repodata.json", json.dumps({"packages": {}}))
    return digest


@pytest.fixture
def project(tmp_path, base, host, unique):
    """Yields the folder, and where the package will lie once it is inflated."""
    plain = host.downloads / "conda/plain" / publish(tmp_path / "served/own", unique)
    with served(tmp_path / "served") as url:
        (tmp_path / "environment.yml").write_text(f"channels: [{url}/own]\ndependencies: [bulky]\n")
        yield write_matrix(tmp_path, x={"base": str(base), "environment": "environment.yml"}), plain
    files.remove(plain)


def test_it_is_fetched_once_and_trusted_only_while_it_has_its_hash(orch, project, unique):
    directory, plain = project
    package = directory / "served/own/noarch" / FILE
    orch("build", "--no-test", cwd=directory)
    assert text_in(directory / "images/x.sif", "opt/env/share/word") == unique

    package.rename(directory / "away")
    orch("build", "--no-test", "--no-cache", "--retries=0", cwd=directory)

    (plain / "noarch" / FILE).write_text("damaged")
    package.write_bytes((directory / "away").read_bytes() + b"not the locked bytes")
    orch("build", "--no-test", "--no-cache", "--retries=0", cwd=directory, status=1)
    assert not plain.exists()
    assert "not the file that was locked" in (directory / "images/logs/x.build.log").read_text()
