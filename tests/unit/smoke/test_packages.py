"""Runs the import suite on small distributions in a directory."""

import re
import subprocess
import sys
import zipfile

import pytest

from orchestrator.model.package_labels import LABEL, RequestedPackages
from orchestrator.smoke import SUITES
from tests.support.private_index import write_wheel
from tests.support.python_projects import write_files


class Site:
    def __init__(self, directory):
        self.directory = directory

    def install(self, name, source="", *needs, commands="", more=None):
        files = {f"{name}.py": source, **(more or {})}
        if commands:
            files[f"{name}-1.0.dist-info/entry_points.txt"] = f"[console_scripts]\n{commands}\n"
        with zipfile.ZipFile(
            write_wheel(self.directory / "wheels", name, "1.0", *needs, more=files)
        ) as wheel:
            wheel.extractall(self.directory / "site")

    def run(self, *words, status):
        """Return each result's status and detail, by its name."""
        argv = [sys.executable, "-B", SUITES / "packages.py", *words]
        env = {"PYTHONPATH": str(self.directory / "site")}
        ended = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert ended.returncode == status, ended.stdout + ended.stderr
        results = re.findall(r"(?m)^(passed|failed|skipped) +(\S+) +(.*(?:\npackages: .*)?)", ended.stdout)
        return {name: f"{result}: {detail}" for result, name, detail in results}


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_failure_names_the_exception_and_the_packages_involved(site):
    site.install("tables", "import arrays; arrays.removed", "arrays")
    site.install("arrays")
    assert site.run("Tables", "arrays", status=1) == {
        "packages/tables": "failed: import tables fails: AttributeError: module 'arrays' has no attribute "
        "'removed'\npackages: tables 1.0, arrays 1.0"
    }
    assert list(site.run("tables", "arrays", "--skip=tables", status=0)) == ["packages"]


def test_packages_are_isolated_and_a_crash_or_a_hang_fails_only_its_own(site):
    site.install("alpha", "import builtins; builtins.helper = 1")
    site.install("beta", "helper")
    site.install("crashes", "import os; os.abort()")
    site.install("exits", "import os; os._exit(0)")
    results = site.run("alpha", "beta", "crashes", "exits", status=1)
    assert set(results) == {"packages/beta", "packages/crashes", "packages/exits"}
    assert "killed by SIGABRT" in results["packages/crashes"]
    site.install("hangs", "import time; time.sleep(600)")
    assert "still running after 0.1 s" in site.run("hangs", "--timeout=0.1", status=1)["packages/hangs"]


def test_a_command_is_loaded_but_not_run(site):
    site.install("board", "def main(): raise SystemExit(3)", commands="board = board:main")
    assert "loaded commands: 1" in site.run("board", status=0)["packages"]
    site.install("board", commands="board = board_cli:main", more={"board_cli.py": "import left_behind"})
    assert "the command board does not start" in site.run("board", status=1)["packages/board"]


def test_a_command_that_needs_an_extra_is_no_failure(site):
    more = {"web_cli.py": "try: import not_installed\nexcept ImportError: raise SystemExit(1)"}
    site.install("web", "", "not-installed; extra == 'cli'", commands="web = web_cli:main", more=more)
    assert list(site.run("web", status=0)) == ["packages"]


@pytest.mark.parametrize(
    ("library", "lacking", "present"),
    [("libcuda.so.1", [], ["--gpu"]), ("libamdhip64.so.6", ["--no-rocm"], [])],
)
def test_an_import_that_needs_the_hosts_libraries_is_skipped_only_without_them(
    site, library, lacking, present
):
    site.install("kernels", f"raise ImportError('{library}: cannot open shared object file')")
    assert site.run("kernels", *lacking, status=0)["packages/kernels"].startswith("skipped: it needs GPU")
    assert site.run("kernels", *present, status=1)["packages/kernels"].startswith("failed")


@pytest.mark.parametrize("library", ["libcuda.so.1", "libamd.so.2", "librocksdb.so.8"])
def test_a_library_that_no_amd_node_supplies_is_a_failure(site, library):
    site.install("kernels", f"raise ImportError('{library}: cannot open shared object file')")
    assert "packages/kernels" in site.run("kernels", "--vendor=amd", "--no-rocm", status=1)


def test_an_editable_project_is_imported_beside_its_finder(site, tmp_path):
    write_files(tmp_path, {"source/solver/__init__.py": "import left_behind"})
    more = {
        "solver.pth": str(tmp_path / "source"),
        "solver-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}',
    }
    site.install("solver", more=more)
    record = tmp_path / "site/solver-1.0.dist-info/RECORD"
    record.write_text(record.read_text().replace("solver.py", "_solver_finder.py"))
    (tmp_path / "site/solver.py").unlink()
    assert "import solver fails" in site.run("solver", status=1)["packages/solver"]


def test_stray_modules_are_not_imported(site):
    site.install("tidy", more={"tests/__init__.py": "import nose", "release.py": "raise SystemExit(1)"})
    assert "imported packages: 1" in site.run("tidy", status=0)["packages"]


def test_a_package_that_another_has_imported_is_not_imported_again(site, tmp_path):
    site.install("top", "import below", "below")
    site.install("below", f"open({str(tmp_path / 'imports')!r}, 'a').write('x')")
    site.run("top", "below", status=0)
    assert (tmp_path / "imports").read_text() == "x"


def test_the_label_holds_what_was_asked_for():
    requested = RequestedPackages(names=("a", "b-c"), skipped=("d",), includes_unnamed=True)
    for packages in (requested, RequestedPackages(names=())):
        assert RequestedPackages.from_labels({LABEL: packages.label}) == packages
    assert RequestedPackages.from_labels({}) is None
