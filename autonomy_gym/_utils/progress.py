"""Progress on standard error, for work that turns out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 1.0
SECONDS_BETWEEN_LINES = 10.0

Advance = Callable[[float], None]


@contextmanager
def progress_bar(description: str, total: float, *, show: bool = True) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done. Quick work shows nothing."""
    due = time.monotonic() + QUIET_SECONDS
    done = 0.0
    report: Advance | None = None

    def advance(amount: float) -> None:
        nonlocal done, report
        done += amount
        if report is None and show and time.monotonic() >= due:
            report = stack.enter_context(_display(description, total))
        if report is not None:
            report(done)

    with ExitStack() as stack:
        yield advance


@contextmanager
def _display(description: str, total: float) -> Iterator[Advance]:
    """A bar on a terminal or in a notebook, and a line now and then in a log."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        with Progress(console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(description), total=total)
            yield lambda done: bar.update(task, completed=done)
        return

    due = 0.0

    def write_line(done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            console.out(f"{description}: {done / total:.0%}", highlight=False)
            due = time.monotonic() + SECONDS_BETWEEN_LINES

    yield write_line
