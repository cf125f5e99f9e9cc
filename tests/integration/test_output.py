"""Output that goes to a link, a pipe or nowhere."""

import os
import subprocess

import pytest

from tests.support.projects import write_matrix


@pytest.mark.parametrize("words", [("job", "-o", "OUT", "--", "true"), ("status", "--html", "OUT")])
def test_an_output_option_keeps_a_link_and_a_pipe(words, orch, tmp_path):
    write_matrix(tmp_path, app={})
    (tmp_path / "link").symlink_to("target")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        orch(*(name if word == "OUT" else word for word in words), cwd=tmp_path)
    assert (tmp_path / "link").is_symlink() and (tmp_path / "pipe").is_fifo()
    assert os.read(reader, 10) == (tmp_path / "target").read_bytes()[:10] != b""
    os.close(reader)


@pytest.mark.parametrize("redirection", [">&-", ">&- 2>&- <&-", "2>&1 | head -2"])
def test_a_build_finishes_when_its_output_is_closed(redirection, orch, tiny, tmp_path, unique):
    noisy = f"# {unique}\ni=0; while [ $i -lt 5000 ]; do echo line $i of the output; i=$((i + 1)); done"
    write_matrix(tmp_path, tiny, app={"run": [noisy]})
    argv = [
        "bash",
        "-o",
        "pipefail",
        "-c",
        f'"$@" {redirection}',
        "-",
        *orch.argv("build", "-v", "--no-test"),
    ]
    done = subprocess.run(argv, cwd=tmp_path, env=orch.environ, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr[-2000:]
    assert (tmp_path / "images/app.sif").exists()
