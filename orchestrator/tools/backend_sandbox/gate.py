"""Replaces a Python that is about to run a build backend with `launcher.py`.

It is imported under another name while Python starts, when only the built-in modules work.
"""

import posix
import sys

_command: "list[str]" = getattr(sys, "orig_argv", [])
_variables = posix.environ

if "-c" in _command or sys.executable.encode("utf-8", "surrogateescape").startswith(
    _variables[b"ORCH_BACKEND_CACHE"]
):
    _launcher = _variables[b"ORCH_BACKEND_LAUNCHER"]
    posix.execve(sys.executable, (sys.executable, "-IS", _launcher, *_command[1:]), _variables)
elif __name__ == "encodings":
    # This is another program, such as a credential helper of git, and it needs the real module.
    sys.path.remove(__file__.rpartition("/")[0])
    del sys.modules[__name__]
    __import__(__name__)
