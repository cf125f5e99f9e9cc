"""Runs the host's tools."""

from orchestrator.host import process


def call(*argv, cwd=None):
    """Returns the program's standard output, and raises with its error output if it fails."""
    done = process.run([str(word) for word in argv], cwd=cwd, capture=True)
    if done.status:
        raise RuntimeError("\n".join([f"{' '.join(map(str, argv))} failed:", *done.output]))
    return done.stdout
