"""Locks packages from `--find-links DIRECTORY` with the real uv, and without an index."""

from orchestrator.host import files
from orchestrator.host.task import Task
from orchestrator.lock import Locker
from orchestrator.model.base import BasePython
from orchestrator.model.recipe import Pip, Recipe, Stage
from orchestrator.model.variant import Variant
from tests.support.private_index import write_wheel


def test_a_replaced_wheel_is_locked_again(host, tmp_path):
    root = tmp_path / "my project"
    variant = Variant(id="x", image="x", axes={}, root=root)
    pip = Pip("extra", ("own",), options=("--no-index", "--find-links=/opt/src/wheels"))
    python = BasePython(program="/usr/bin/python3", version="3.11.10")
    recipe = Recipe(stages=(Stage(name="image", base="./base.tar", steps=(pip,), python=python),))
    files.write(root / "base.tar", "")

    def locked(wheel):
        lock = Locker(root, host).resolve(variant, recipe, Task())
        Locker(root, host).store(variant, lock)
        (own,) = (each for each in lock.stages["image"].python if each.name == "own")
        assert own.sha256 == [files.digest(wheel).removeprefix("sha256:")]
        assert Locker(root, host).is_current(lock, recipe)
        return lock

    write_wheel(root / "wheels", "dep")
    first = locked(write_wheel(root / "wheels", "own"))
    rebuilt = write_wheel(root / "wheels", "own", "1.0", "dep")
    assert not Locker(root, host).is_current(first, recipe)
    second = locked(rebuilt)
    assert [each.name for each in second.stages["image"].python] == ["dep", "own"]

    rebuilt.unlink()
    assert not Locker(root, host).is_current(second, recipe)
    locked(write_wheel(root / "wheels", "own", "2.0"))
