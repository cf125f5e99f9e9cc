"""Decides which of the user's files a Copy takes, from the ignore files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from orchestrator.errors import InputError, Where
from orchestrator.host import process, snapshot
from orchestrator.model.recipe import Copy
from orchestrator.parsing import textfile

CHANGED_FIX = "build again; if the build's log or a job's output is written there, list it in .dockerignore"

# What orch writes beside the matrix file, and that file itself, which may hold tokens.
_ORCHS_OWN = ("images", "containers", "matrix.yaml", "matrix.yml")
_NEVER = (".git", ".pixi", "__pycache__")
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class DockerIgnore:
    """The patterns that can affect `source`, from the .dockerignore of `directory` or from `file`."""

    def __init__(self, directory: Path, source: Path, file: Path | None = None) -> None:
        self._directory = directory
        self.patterns = []
        if lines := _lines(file := file or directory / ".dockerignore"):
            from docker.utils.build import Pattern  # slow to import
            from docker.utils.fnmatch import fnmatchcase

            for number, line in enumerate(lines, 1):
                try:
                    for part in () if line.startswith("#") else (line, *line.split("/")):
                        fnmatchcase("", part)
                except re.error as error:
                    fix, where = "correct it, or remove it", Where(str(file), number)
                    raise InputError(f"this is not a pattern: {error.msg}", fix=fix, where=where) from None
            every = (Pattern(line.strip()) for line in lines if not line.startswith("#"))
            self.patterns = [each for each in every if each.dirs and self._overlaps(each.dirs, source)]

    def _overlaps(self, pattern: Sequence[str], path: Path) -> bool:
        """Return whether a pattern can match the path, or anything above or below it."""
        from docker.utils.fnmatch import fnmatchcase

        for wanted, name in zip(pattern, path.relative_to(self._directory).parts, strict=False):
            if "**" in wanted:
                break
            if not fnmatchcase(name, wanted):
                return False
        return True

    def ignores(self, path: Path) -> bool:
        if not self.patterns:
            return False
        # The SDK's own matcher ignores case, and Docker does not.
        from docker.utils.fnmatch import fnmatchcase

        relative = path.relative_to(self._directory)
        names = [str(name) for name in (relative, *relative.parents)[:-1]]
        for pattern in reversed(self.patterns):
            if any(fnmatchcase(name, pattern.cleaned_pattern) for name in names):
                return not pattern.exclusion
        return False

    def ignores_all(self, directory: Path) -> bool:
        excepted = any(each.exclusion and self._overlaps(each.dirs, directory) for each in self.patterns)
        return not excepted and self.ignores(directory)


class _GitIgnore:
    """The .gitignore files at and below `root`, and those above it in a repository that tracks the project.

    As in git, they do not apply to files that it tracks.
    """

    def __init__(self, root: Path, source: Path) -> None:
        self._root = root
        self._checks: dict[Path, Callable[[str], bool | None]] = {}
        self._tracked: set[Path] = set()
        if shutil.which("git"):
            argv = ["git", "ls-files", "-z", "--cached", "--ignored", "--exclude-per-directory=.gitignore"]
            names = filter(None, process.run(argv, cwd=source, capture=True).stdout.split("\0"))
            self._tracked = {place for name in names for place in (source / name, *(source / name).parents)}
            argv = ["git", "ls-files", "-z", "--full-name", "--", "pyproject.toml", "setup.py"]
            if name := process.run(argv, cwd=source, capture=True).stdout.partition("\0")[0]:
                top = (source, *source.parents)[: name.count("/") + 1][-1]
                self._root = top if root.is_relative_to(top) else root
        self._ignored: set[Path] = set()

    def _check(self, directory: Path) -> Callable[[str], bool | None]:
        from pathspec import GitIgnoreSpec

        def is_valid(line: str) -> bool:
            try:
                return bool(GitIgnoreSpec.from_lines([line]))
            except (ValueError, re.error):  # git skips such a pattern
                return False

        if directory not in self._checks:
            spec = GitIgnoreSpec.from_lines(filter(is_valid, _lines(directory / ".gitignore")))
            # A file's name need not be UTF-8, which some of pathspec's matchers require.
            self._checks[directory] = lambda name: (
                spec.check_file(name.encode(errors="replace").decode()).include
            )
        return self._checks[directory]

    def ignores(self, path: Path, is_directory: bool) -> bool:
        """Return whether git ignores a path. Call this for a directory before its contents."""
        above = (directory for directory in path.parents if directory.is_relative_to(self._root))
        suffix = "/" if is_directory else ""
        answers = (self._check(each)(f"{path.relative_to(each)}{suffix}") for each in above)
        if path.parent in self._ignored or next((each for each in answers if each is not None), False):
            self._ignored.add(path)
        return path in self._ignored and path not in self._tracked


def _lines(path: Path) -> list[str]:
    return textfile.read(path).split("\n") if os.path.isfile(path) else []


def _is_clutter(path: Path, root: Path) -> bool:
    own = path.parent == root and (path.name in _ORCHS_OWN or path.suffix == ".sif")
    return own or path.name in _NEVER or any(os.path.exists(path / name) for name in _ENVIRONMENT_MARKERS)


def is_whole(step: Copy) -> bool:
    """Return whether a Copy takes a whole project, which has more left out than .dockerignore names."""
    return step.is_project or step.source == "."


def is_filtered(root: Path, step: Copy) -> bool:
    """Return whether a Copy may leave something out. This does not depend on which ignored files exist."""
    if step.stage or not os.path.isdir(source := root / step.source):
        return False
    return is_whole(step) or bool(DockerIgnore(root, source).patterns)


def is_ignored(root: Path, step: Copy) -> bool:
    """Return whether .dockerignore hides a Copy's source itself."""
    source = root / step.source
    ignore = DockerIgnore(root, source)
    return ignore.ignores_all(source) if source.is_dir() else not step.is_project and ignore.ignores(source)


def walk(root: Path, step: Copy) -> Iterator[Path]:
    """Yield what a Copy of a directory takes, in sorted order, without the directories that hold files."""
    source = root / step.source
    places = dict.fromkeys((root, source) if step.is_project else (root,))
    docker = [DockerIgnore(place, source) for place in places]
    real = root.resolve()  # Only this shows the directories above it.
    git = _GitIgnore(real, real / step.source) if step.is_project else None

    def visit(directory: Path) -> Iterator[Path]:
        for path in sorted(directory.iterdir()):
            is_directory = path.is_dir() and not path.is_symlink()
            if is_whole(step) and _is_clutter(path, root):
                continue
            if git and git.ignores(real / path.relative_to(root), is_directory):
                continue
            is_leaf = path.is_symlink() or path.is_file()  # not a socket or a pipe
            if is_directory and not any(each.ignores_all(path) for each in docker):
                is_leaf = not git  # git has no empty directories
                for inner in visit(path):
                    is_leaf = False
                    yield inner
            if is_leaf and not any(each.ignores(path) for each in docker):
                yield path

    return visit(source)


def selection(root: Path, step: Copy) -> tuple[str, ...] | None:
    """Return the sorted paths that a Copy takes, relative to its source, or None if it takes everything."""
    if not is_filtered(root, step):
        return None
    return snapshot.shared(("selection", root, step.source, step.is_project), lambda: _selected(root, step))


def _selected(root: Path, step: Copy) -> tuple[str, ...]:
    leaves = (PurePosixPath(path.relative_to(root / step.source)) for path in walk(root, step))
    return tuple(map(str, sorted({path for leaf in leaves for path in (leaf, *leaf.parents)[:-1]})))


def copy_selection(source: Path, names: Sequence[str] | None, target: Path) -> Path:
    """Copy a directory, or only these paths of it, and return `target`."""
    chosen = {source / name for name in names or ()}

    def left_out(directory: str, children: list[str]) -> list[str]:
        return [] if names is None else [name for name in children if Path(directory, name) not in chosen]

    return Path(shutil.copytree(source, target, symlinks=True, ignore=left_out))
