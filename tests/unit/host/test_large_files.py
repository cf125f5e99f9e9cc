"""Replacing a large file leaves nothing behind."""

import os
from pathlib import Path

from orchestrator.host import large_files
from tests.support.programs import wait_until


def holders(path):
    """Return this thread's child processes that have the file open."""
    children = Path("/proc/thread-self/children").read_text().split()
    return [pid for pid in children if os.path.realpath(f"/proc/{pid}/fd/1") == str(path)]


def test_another_process_holds_the_old_file_only_until_it_is_replaced(tmp_path):
    old, new = tmp_path / "image.sif", tmp_path / "new"
    with old.open("wb") as stream:
        stream.truncate(100 << 20)
    new.write_text("new")
    with large_files.freed_in_background(old):
        (holder,) = holders(old)
        new.replace(old)
    wait_until(lambda: not os.path.exists(f"/proc/{holder}"), "the helper to end")
    assert old.read_text() == "new"

    for small_or_missing in (old, new):
        with large_files.freed_in_background(small_or_missing):
            assert not holders(small_or_missing)
