"""Writing to the terminal. Whatever comes from a file stays text: no markup, and no control characters."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from edgewise.progress import Progress

Cell = str | Text
INDENT, GAP = "  ", "  "


def plain(text: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def dim(text: str) -> Text:
    return plain(text, "dim")


def size(count: int) -> str:
    return f"{count:,} B"


def share(used: int, limit: int | None) -> str:
    return "no limit" if limit is None else f"{used / limit:.0%} of {size(limit)}"


def duration(ms: float) -> str:
    """To three digits, which is more than an estimate deserves."""
    rounded = float(f"{ms:.3g}")
    return f"{rounded:,.0f} ms" if rounded >= 100 else f"{rounded:g} ms" if rounded >= 0.001 else "0 ms"


def yes_or_no(is_yes: bool, text: str = "") -> Text:
    return plain(text or ("Yes" if is_yes else "No"), "bold green" if is_yes else "bold red")


class Page:
    """Lines are never wrapped or cut, so that a command or a number can be copied whole."""

    def __init__(self, **options: Any) -> None:
        """`options` are for rich's console."""
        self.console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, **options)

    def line(self, *parts: Cell) -> None:
        self.console.print(Text.assemble(*map(_text, parts)))

    def verdict(self, is_yes: bool, sentence: str) -> None:
        self.line(yes_or_no(is_yes), plain(f": {sentence}", "bold"))

    def heading(self, title: str, rest: str = "") -> None:
        self.line()
        self.line(plain(title, "bold"), rest)

    def paragraphs(self, labelled: Iterable[tuple[str, str]]) -> None:
        for label, text in labelled:
            self.line(plain(f"{label}:".ljust(8), "bold"), text)

    def command(self, command: str) -> None:
        self.line(INDENT, plain(command, "cyan"))

    def table(self, alignment: str, rows: Iterable[Sequence[Cell]], header: Sequence[str] = ()) -> None:
        """`alignment` has a `<` or `>` for each column."""
        cells = [[*map(_text, row)] for row in ([[*map(dim, header)]] if header else []) + list(rows)]
        widths = [max(cell_len(row[i].plain) for row in cells) for i in range(len(alignment))] if cells else []
        lines = []
        for row in cells:
            for cell, side, width in zip(row, alignment, widths, strict=True):
                cell.align("left" if side == "<" else "right", width)
            lines.append(Text(INDENT) + Text(GAP).join(row))
            lines[-1].rstrip()
        self.console.print(Text("\n").join(lines))


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error, if that is a terminal. It takes a title and the share done, and is gone at the end."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description:30}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda title, done: bar.update(task, description=title, completed=min(done, 0.99))


def shorten(name: str, width: int = 48) -> str:
    """Converters join the names of fused layers with `;`, and the first is the one that people know."""
    name = name.split(";")[0] or "(unnamed)"
    return name if len(name) <= width else f"...{name[3 - width :]}"


def _text(cell: Cell) -> Text:
    return plain(cell) if isinstance(cell, str) else cell.copy()
