"""Shows a job's progress on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tiletune.cli.formatting import format_counts
from tiletune.cli.output import stderr

if TYPE_CHECKING:
    from tiletune.search.job.progress.report import Progress

_LOG_INTERVAL_S = 10


@contextmanager
def progress_display() -> Iterator[Callable[["Progress"], None]]:
    """Yields a progress callback. It prints each new notice once."""
    notice = None

    def show(progress: "Progress") -> None:
        nonlocal notice
        if progress.notice and progress.notice != notice:
            stderr.print(progress.notice, soft_wrap=True)
        notice = progress.notice
        show_pace(progress)

    with _pace_display() as show_pace:
        yield show


@contextmanager
def _pace_display() -> Iterator[Callable[["Progress"], None]]:
    """Shows a bar in a terminal, and a periodic line in a log."""
    if stderr.is_terminal:
        with Live(console=stderr, transient=True, redirect_stdout=False) as live:
            yield lambda progress: live.update(_bar(progress))
        return
    logged_at = time.monotonic()

    def log(progress: "Progress") -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at >= _LOG_INTERVAL_S:
            logged_at = time.monotonic()
            parts = f"{progress.stage} {progress.shape}", _pace(progress), _state(progress)
            stderr.print("; ".join(filter(None, parts)), soft_wrap=True)

    yield log


def _bar(progress: "Progress") -> Group:
    line = Table.grid(padding=(0, 1))
    bar = ProgressBar(total=1, completed=progress.fraction, width=24, pulse=not progress.fraction)
    line.add_row(Text(f"{progress.stage} {progress.shape}", "bold"), bar, _pace(progress))
    return Group(line, Text(_state(progress)))


def _pace(progress: "Progress") -> str:
    left = progress.seconds_left
    time_left = "" if left is None else f", {timedelta(seconds=round(left))} left"
    return f"{progress.fraction:.0%}{time_left}"


def _state(progress: "Progress") -> str:
    counts = format_counts(progress.counts) if progress.counts else ""
    if progress.best_us is None:
        return counts
    rate = f", {progress.best_tflops:,.1f} TFLOP/s" if progress.best_tflops else ""
    return f"best {progress.best_us:,.2f} µs{rate}; {counts}"
