"""Writing to the terminal. Whatever comes from a file stays text: no markup, and no control characters."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

Cell = str | Text
INDENT, GAP = "  ", "  "


def plain(text: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def dim(text: str) -> Text:
    return plain(text, "dim")


def size(count: int) -> str:
    return f"{count:,} B"


def yes_or_no(is_yes: bool, text: str = "") -> Text:
    return plain(text or ("Yes" if is_yes else "No"), "bold green" if is_yes else "bold red")


class Page:
    """Lines are never wrapped or cut, so that a command or a number can be copied whole."""

    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)

    def line(self, *parts: Cell) -> None:
        self._console.print(Text.assemble(*map(_text, parts)))

    def verdict(self, is_yes: bool, sentence: str) -> None:
        self.line(yes_or_no(is_yes), plain(f": {sentence}", "bold"))

    def heading(self, title: str, rest: str = "") -> None:
        self.line()
        self.line(plain(title, "bold"), rest)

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
        self._console.print(Text("\n").join(lines))


def shorten(name: str, width: int = 48) -> str:
    """Converters join the names of fused layers with `;`, and the first is the one that people know."""
    name = name.split(";")[0] or "(unnamed)"
    return name if len(name) <= width else f"...{name[3 - width :]}"


def _text(cell: Cell) -> Text:
    return plain(cell) if isinstance(cell, str) else cell.copy()
