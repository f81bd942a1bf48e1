"""What the results of all commands share: they show themselves as the command line would."""


class Result:
    """`print` gives the command's report, `repr` its first line, and a notebook its page."""

    def __init_subclass__(cls) -> None:
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]  # or `dataclass` would write its own

    def __str__(self) -> str:
        from edgewise.report.results import text_of

        return text_of(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {str(self).strip().splitlines()[0]}>"

    def _repr_html_(self) -> str:
        from edgewise.report.results import html_of

        return html_of(self)
