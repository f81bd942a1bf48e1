"""Write docs/reference.md from the docstrings of the public functions and classes."""

import inspect
import re
import typing
from pathlib import Path

import edgewise

INTRODUCTION = """# Python reference

`tools/reference_docs.py` makes this page from the docstrings. [Using edgewise from Python](python.md) says what a model
or data may be, and how results print. The fields of a result are the JSON keys on its command's page.
"""
WITHOUT_METHODS = ("EdgewiseError", "Model")
"""Their members are for edgewise's own passes."""
ENTRY = r"^    ([\w, ]+): (.*(?:\n        .*)*)"


def entries():
    """Each public name, with the function or class that takes its arguments, and its docstring."""
    for name in sorted(edgewise.__all__, key=lambda name: (name[0].isupper(), name)):
        item = getattr(edgewise, name)
        constructor = vars(item).get("__init__") if inspect.isclass(item) else None
        own = inspect.cleandoc(constructor.__doc__ or "").partition("Args:") if constructor else ("", "", "")
        yield name, item if name not in WITHOUT_METHODS else None, f"{inspect.getdoc(item)}\n\n{own[1]}{own[2]}".strip()
        for member in vars(item) if inspect.isclass(item) and name not in WITHOUT_METHODS else ():
            found = getattr(item, member)
            if not member.startswith("_") and (inspect.isroutine(found) or isinstance(found, property)):
                yield f"{name}.{member}", found if callable(found) else None, inspect.getdoc(found) or ""


def parameters(function):
    """With the keys of a `**options` in its place."""
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.VAR_KEYWORD:
            keys = typing.get_args(each.annotation)[0].__annotations__
            yield from (inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in keys)
        elif each.name != "self":
            yield each.replace(annotation=each.empty, default=... if is_unprintable(each) else each.default)


def is_unprintable(parameter):
    return parameter.default is not parameter.empty and repr(parameter.default).startswith("<")


def arguments(docstring):
    """Pairs of names and their description."""
    section = docstring.partition("Args:\n")[2].partition("\n\n")[0]
    return [(names.split(", "), " ".join(text.split())) for names, text in re.findall(ENTRY, section, re.MULTILINE)]


def section(name, function, docstring):
    yield f"{'###' if '.' in name else '##'} {name}"
    if function:
        signature = str(inspect.Signature([*parameters(function)])).replace("Ellipsis", "...")
        yield "```text\n" + "\n    ".join(re.findall(r"(?=\S).{1,110}(?:,|$)", name + signature)) + "\n```"
    yield re.split(r"\n\n(?:Args|Returns):", docstring)[0]
    if listed := arguments(docstring):
        yield "\n".join(f"- {', '.join(f'`{each}`' for each in names)}: {text}" for names, text in listed)
    if returned := docstring.partition("Returns:\n")[2]:
        yield f"Result: {' '.join(returned.split())}"


def page():
    return INTRODUCTION + "\n" + "\n\n".join(part for entry in entries() for part in section(*entry) if part) + "\n"


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "reference.md").write_text(page(), "utf-8", newline="\n")
