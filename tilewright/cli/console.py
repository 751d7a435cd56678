"""What commands share in talking to a terminal."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tilewright.accel.errors import TilewrightWarning

if TYPE_CHECKING:
    from rich.console import Console

    from tilewright.compiler.target import Progress

_QUIET_SECONDS = 0.5
_INTERRUPTED = 130


def plain(text: str) -> str:
    """Names come from files, so they may not carry control characters to the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def console() -> Console:
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def note(text: str) -> None:
    print(f"note: {plain(text)}", file=sys.stderr)


@contextlib.contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Our own warnings become notes. Libraries' speak of lines of our code, which users can do
    nothing about, so they show only under `python -W` or PYTHONWARNINGS."""
    with warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", TilewrightWarning)
            warnings.showwarning = lambda message, *_, **__: note(str(message))
        yield


@contextlib.contextmanager
def resumable(kept: str) -> Iterator[None]:
    """Around a search that stores its results as it goes."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. The {kept} so far are kept; run again to go on.", file=sys.stderr)
        sys.exit(_INTERRUPTED)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """One bar on stderr for whatever is being done. Quick work and pipes see none."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.TextColumn("{task.description}", markup=False), bars.BarColumn())
    display = bars.Progress(
        *columns, bars.TaskProgressColumn(), bars.TimeElapsedColumn(),
        console=Console(stderr=True), transient=True,
    )  # fmt: skip
    task, started = display.add_task(""), time.monotonic()

    def update(description: str, done: int, total: int) -> None:
        display.update(task, description=description, completed=done, total=total)
        if done == 0 or time.monotonic() - started > _QUIET_SECONDS:
            display.start()

    try:
        yield update
    finally:
        display.stop()
