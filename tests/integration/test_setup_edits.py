"""A def's %setup may write the files that it copies. An edit during its build is never taken for that."""

import os
import subprocess
import threading

import pytest

from tests.support.projects import text_in, write_matrix


@pytest.fixture
def project(tiny, tmp_path):
    (tmp_path / "root").mkdir()
    subprocess.run(["tar", "-xf", tiny, "-C", tmp_path / "root"], check=True)
    (tmp_path / "model.py").write_text("old")
    return write_matrix(tmp_path, mine={"definition": "a.def"})


def write_def(project, sections):
    (project / "a.def").write_text(f"Bootstrap: localimage\nFrom: root\n{sections}")


def edit_when_asked(project):
    """Return the command with which a section waits for an edit of model.py. It reaches it through /tmp."""
    gate = project / "gate"
    os.mkfifo(gate)

    def edit():
        with gate.open("w"):
            (project / "model.py").write_text("new")

    threading.Thread(target=edit, daemon=True).start()
    return f"cat {gate}"


def test_what_setup_writes_is_current(orch, project):
    write_def(project, "%setup\n  echo $$ >stamp; cp stamp copy\n%files\n  copy /copy\n")
    there = {"cwd": project, "env": {"APPTAINER_QUIET": "true"}}
    for _ in range(2):
        orch("build", "--no-test", "--force", **there)
        assert text_in(project / "images/mine.sif", "copy") == (project / "stamp").read_text()
        assert "stale" not in orch("status", **there).stdout


def test_an_edit_after_setup_fails_the_build(orch, project):
    wait = edit_when_asked(project)
    write_def(
        project, f"%setup\n  echo $$ >stamp\n%files\n  model.py /model.py\n  stamp /\n%post\n  {wait}\n"
    )
    assert "model.py changed during the build" in orch("build", cwd=project, status=1).stdout
    assert not (project / "images/mine.sif").exists()


def test_an_edit_of_what_setup_has_read_leaves_the_image_stale(orch, project):
    write_def(project, f'%setup\n  cp model.py "$APPTAINER_ROOTFS"\n  {edit_when_asked(project)}\n')
    assert "counts as stale" in orch("build", "--no-test", cwd=project).stderr
    assert text_in(project / "images/mine.sif", "model.py") == "old"
    assert "stale" in orch("status", cwd=project).stdout
