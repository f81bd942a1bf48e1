"""The errors that bad input raises. Each message is one sentence: the file, the cause and the remedy."""

import contextlib
from collections.abc import Iterator


class EdgewiseError(Exception):
    """Something that the user can mend. Any other exception is a fault in edgewise."""


class ModelError(EdgewiseError):
    """A model that cannot be read, or that contradicts itself."""


class UnsupportedError(ModelError):
    """A valid model that needs something edgewise cannot do."""


class NeedsRunError(UnsupportedError):
    """A shape or an attribute that depends on values which only a run gives."""


class TargetError(EdgewiseError):
    """An unknown target, or a faulty target file."""


class InputError(EdgewiseError):
    """An array, picture, path or argument that does not suit the job."""


class ProofError(EdgewiseError):
    """A rewritten model that does not compute what the original does."""


@contextlib.contextmanager
def located(where: object, remedy: str = "") -> Iterator[None]:
    """Say where an error from a lower floor arose, and add the remedy that only this floor knows."""
    try:
        yield
    except EdgewiseError as error:
        error.args = (f"{where}: {error}" + (f"; {remedy}" if remedy else ""),)
        raise
