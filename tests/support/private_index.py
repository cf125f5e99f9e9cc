"""A loopback server of indexes, wheels and git repositories, where each directory has its own token."""

import base64
import contextlib
import functools
import hashlib
import http.server
import os
import subprocess
import threading
import zipfile
from urllib.parse import parse_qs, urlsplit

from tests.support.projects import commit

# A build backend that needs nothing from an index. It packs the project's top-level modules.
BACKEND = """
import glob, tomllib, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    stem = f"{project['name']}-{project['version']}"
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    lines += [f"Requires-Dist: {need}" for need in project.get("dependencies", ())]
    with zipfile.ZipFile(f"{directory}/{stem}-py3-none-any.whl", "w") as wheel:
        wheel.write(f"{project['name']}.py")
        wheel.writestr(f"{stem}.dist-info/METADATA", "\\n".join(lines) + "\\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""


def write_wheel(directory, name, version="1.0", *needs, more=None):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        f"{name}.py": f"version = '{version}'\n",
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {need}\n" for need in needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(more or {}),
    }
    record = f"{info}/RECORD,,\n"
    for path, text in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
        record += f"{path},sha256={digest},{len(text)}\n"
    directory.mkdir(parents=True, exist_ok=True)
    wheel = directory / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in {**contents, f"{info}/RECORD": record}.items():
            archive.writestr(path, text)
    return wheel


def publish(index, name, version="1.0", *needs):
    """The index is `index/simple`. As on GitLab, its files are in `index/files`."""
    write_wheel(index / "files", name, version, *needs)
    page = index / "simple" / name.replace("_", "-") / "index.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(
        "".join(
            f'<a href="../../files/{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}">x</a>'
            for path in (index / "files").glob(f"{name}-*")
        )
    )


def publish_repository(bare, name, backend=BACKEND):
    tree = bare.with_name(f"{name}-tree")
    tree.mkdir(parents=True)
    (tree / f"{name}.py").write_text("")
    (tree / "backend.py").write_text(backend)
    (tree / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    commit(tree)
    for words in (
        ["-C", tree, "branch", "-M", "main"],
        ["clone", "--bare", tree, bare],
        ["-C", bare, "update-server-info"],
    ):
        subprocess.run(["git", *words], check=True, capture_output=True)


class _Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        url = urlsplit(self.path)
        token = self.server.tokens.get(url.path.split("/")[1])
        if url.path.startswith("/bucket/") and not os.path.exists(self.translate_path(self.path)):
            self.send_error(403)  # as an object store does
            return None
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if token is None or token in (login.partition(":")[2], *parse_qs(url.query).get("token", ())):
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="packages"')
        self.send_header("Content-Length", "0")
        self.end_headers()
        return None

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def private_server(directory, **tokens):
    """Yields host:port. A top-level directory named in `tokens` needs that password, or `?token=`."""
    directory.mkdir(exist_ok=True)
    handler = functools.partial(_Handler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.tokens = tokens
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
