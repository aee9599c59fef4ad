"""Notes and progress, on stderr: a live bar on a terminal, occasional lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from semifed.core.text import printable

SECONDS_BETWEEN_LINES = 10


class Advance(Protocol):
    def __call__(self, done: int, status: str = "") -> None:
        """Say how many units are done in all."""


class Reporter:
    """Keeps every note, for the run's summary, and shows it unless quiet."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.notes: list[str] = []
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.say(text)

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    @contextmanager
    def task(self, title: str, total: int, start: int = 0) -> Iterator[Advance]:
        console = self._console
        live = (console.is_terminal or console.is_jupyter) and not console.quiet
        bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        task = bar.add_task(title, total=total, completed=start, status="")
        began = last_line = time.monotonic()

        def advance(done: int, status: str = "") -> None:
            nonlocal last_line
            now = time.monotonic()
            if done < total:
                left = (now - began) * (total - done) / max(done - start, 1)
                status = f"{status}  {timedelta(seconds=round(left))} left".strip()
            bar.update(task, completed=done, status=status)
            if not live and (
                now - last_line >= SECONDS_BETWEEN_LINES or (done == total and status)
            ):
                self.say(f"{title} {done:,}/{total:,}  {status}")
                last_line = now

        if live:
            with bar:
                yield advance
        else:
            yield advance
