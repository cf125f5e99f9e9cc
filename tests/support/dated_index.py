"""Publishes packages with upload times, on an index that `private_server` serves."""

import hashlib
import tarfile

from tests.support.private_index import BACKEND, write_wheel
from tests.support.python_projects import write_files

# It builds a module that says which releases of `maker` and `tool` built it.
MAKER = BACKEND.replace(
    "wheel.write(f\"{project['name']}.py\")",
    "import tool; wheel.writestr(f\"{project['name']}.py\", f'version = \"{version}/{tool.version}\"')",
)


def list_file(index, path, day=None):
    name = path.name.partition("-")[0].replace("_", "-")
    page = index / "simple" / name / "index.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    uploaded = f' data-upload-time="{day}T12:00:00Z"' if day else ""
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    with page.open("a") as stream:
        stream.write(f'<a href="../../files/{path.name}#sha256={digest}"{uploaded}>{path.name}</a>\n')


def upload(index, name, version, day=None, *needs):
    more = {"maker.py": f"version = '{version}'\n{MAKER}"} if name == "maker" else None
    list_file(index, write_wheel(index / "files", name, version, *needs, more=more), day)


def project_text(name, *requires):
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
        f'[build-system]\nrequires = {list(requires)}\nbuild-backend = "maker"\n'
    )


def upload_source(index, name, day, *requires):
    tree = write_files(index / "trees" / f"{name}-1.0", {"pyproject.toml": project_text(name, *requires)})
    (index / "files").mkdir(exist_ok=True)
    with tarfile.open(path := index / "files" / f"{tree.name}.tar.gz", "w:gz") as archive:
        archive.add(tree, tree.name)
    list_file(index, path, day)
