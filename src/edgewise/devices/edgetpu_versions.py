"""The operator versions for which Coral's compiler rejects a whole file, even if the operator would run on the CPU."""

import functools
import tomllib
from pathlib import Path

from edgewise.formats.tflite.operators import builtin_version
from edgewise.graph import Node


def refusal(node: Node) -> str | None:
    """As words to follow the operator's name."""
    if (found := builtin_version(node)) is None or found.version <= (newest := _newest().get(found.name, 0)):
        return None
    if not newest:
        return "is newer than Coral's compiler, which rejects the whole file"
    return f"is version {found.version}, and Coral's compiler rejects the whole file for any over {newest}"


@functools.cache
def _newest() -> dict[str, int]:
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["newest"]
    return {name: int(version) for version, names in table.items() for name in names}
