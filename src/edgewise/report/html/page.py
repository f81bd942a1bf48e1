"""Filling a template. A page extends `base.html`, and takes its tables and charts from `parts.html`."""

import functools
from collections.abc import Iterable, Sequence

import jinja2

from edgewise.report.terminal import Cell, duration, plain, shorten, size


def render(template: str, **context: object) -> bytes:
    return _environment().get_template(template).render(context).encode(errors="backslashreplace")


def text_of(cell: Cell) -> str:
    return (plain(cell) if isinstance(cell, str) else cell).plain


def texts(rows: Iterable[Sequence[Cell]]) -> list[list[str]]:
    """A table of the terminal's, without its styles."""
    return [[*map(text_of, row)] for row in rows]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"size": size, "duration": duration, "name": lambda name: plain(shorten(name)).plain}
    return environment
