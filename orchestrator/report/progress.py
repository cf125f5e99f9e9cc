"""Shows progress on standard error: a live display on a terminal, and plain lines otherwise."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from orchestrator.host.task import Event
from orchestrator.report.console import print_err, printable

Report = Callable[[Event], None]


@contextlib.contextmanager
def progress(*, verbose: bool = False) -> Iterator[Report]:
    """Yield a function that displays events. With `verbose`, it also shows all output of the programs."""
    if sys.stderr.isatty() and not verbose:
        with _live() as report:
            yield report
    else:
        yield _plain(verbose)


def _plain(verbose: bool) -> Report:
    lock = threading.Lock()

    def report(event: Event) -> None:
        if event.kind in ("step", "note") or (verbose and event.kind == "output"):
            prefix = {"step": "", "note": "note: ", "output": "  "}[event.kind]
            with lock:
                print_err((f"[{event.subject}] " if event.subject else "") + prefix + event.text)

    return report


@contextlib.contextmanager
def _live() -> Iterator[Report]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    active: dict[str, tuple[float, str, str]] = {}  # start, step and last line, by subject

    def frame() -> Group:
        lines = []
        for subject, (start, step, last) in active.copy().items():
            seconds = time.monotonic() - start
            spinner = "|/-\\"[int(seconds * 8) % 4]
            lines.append(
                Text.assemble((f"{spinner} ", "cyan"), (subject, "bold"), f" {seconds:.0f}s  {step}")
            )
            lines.append(Text(f"    {last}", style="dim"))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines)

    def report(event: Event) -> None:
        start, step, last = active.get(event.subject, (time.monotonic(), "", ""))
        text = printable(event.text)
        if event.kind == "done":
            active.pop(event.subject, None)
        elif event.kind == "note":
            live.console.print(Text.assemble(("note", "yellow"), f": {text}"), soft_wrap=True)
        elif event.kind == "step":
            active[event.subject] = (start, text, "")
        else:
            active[event.subject] = (start, step, text.strip() or last)

    console = Console(stderr=True)
    with Live(console=console, get_renderable=frame, transient=True, redirect_stdout=False) as live:
        yield report
