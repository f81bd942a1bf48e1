"""The errors that bad input raises. Each message is one sentence: the file, the cause and the remedy."""

import contextlib
import errno
import os
from collections.abc import Iterator


class EdgewiseError(Exception):
    """Something that the user can fix. Any other exception is a bug in edgewise."""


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


class MachineError(InputError):
    """An error of the operating system, such as a full disk, a bad path or too little memory."""


class ProofError(EdgewiseError):
    """A rewritten model that does not compute what the original does."""

    def __init__(self, fault: str, remedy: str = "please report this as a bug in edgewise") -> None:
        super().__init__(f"{fault}, so nothing was written; {remedy}")


@contextlib.contextmanager
def located(where: object, remedy: str = "") -> Iterator[None]:
    """Say where an error from a lower layer arose, and add the remedy that only this layer knows."""
    try:
        yield
    except EdgewiseError as error:
        error.args = (f"{where}: {error}" + (f"; {remedy}" if remedy else ""),)
        raise


@contextlib.contextmanager
def using_internals(package: str) -> Iterator[None]:
    """Around the use of another package's private names, which any release of it may remove."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise EdgewiseError(
            f"the installed version of {package} is not supported ({error}); reinstall edgewise to get one that is"
        ) from None


_NO_ROOM = "free some disk space, or choose another place"
_NO_RIGHT = "change its permissions, or choose another place"
_TOO_MANY_FILES = "raise the limit with `ulimit -n`"
_REMEDIES = {
    errno.ENOSPC: _NO_ROOM,
    errno.EDQUOT: _NO_ROOM,
    errno.EFBIG: "raise the limit with `ulimit -f`, or choose another disk",
    errno.EACCES: _NO_RIGHT,
    errno.EPERM: _NO_RIGHT,
    errno.EROFS: "choose another place",
    errno.ENAMETOOLONG: "use a shorter name",
    errno.ELOOP: "remove the symbolic link that leads back to itself",
    errno.EPIPE: "redirect the output to a file to see all of it",
    errno.EMFILE: _TOO_MANY_FILES,
    errno.ENFILE: _TOO_MANY_FILES,
    errno.EAGAIN: "close other programs, and try again",
    errno.EIO: "check the disk",
}
_WINDOWS_REMEDIES = {
    **dict.fromkeys((5, 32, 33, 1224), f"close any program that has it open, or {_NO_RIGHT}"),
    123: 'use a shorter name, without any of < > : " | ? *',
    206: "use a shorter path",
}
"""By the codes of winerror.h: a file that is in use, an invalid name, and a long path."""
_NO_MEMORY = "this machine ran out of memory; free some, or use a smaller model"


@contextlib.contextmanager
def system_errors(path: object = None, action: str = "use") -> Iterator[None]:
    """Raise the operating system's errors as MachineError. Without a `path`, the sentence has the error's own.

    It also serves as a decorator.
    """
    try:
        yield
    except (OSError, MemoryError, RuntimeError, ValueError, ImportError) as error:
        if (sentence := _explained(error, path, action)) is None:
            raise
        raise MachineError(sentence) from error


def _explained(error: Exception, path: object, action: str) -> str | None:
    """Python gives several of the system's errors a general class, and only their text tells them from bugs."""
    text = str(error)
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return _NO_MEMORY
    if isinstance(error, ImportError | OSError) and "failed to map segment" in f"{text} {error.__context__}":
        return _NO_MEMORY
    if isinstance(error, OSError):
        path, cause = path or error.filename, error.strerror or text
        remedy = _REMEDIES.get(error.errno or 0, "check the path" if path else "check the disk and the current folder")
        remedy = _WINDOWS_REMEDIES.get(getattr(error, "winerror", 0), remedy)
    elif isinstance(error, UnicodeEncodeError) and "\udc80" <= error.object[error.start] <= "\udcff":
        path = path or error.object[max(error.start - 40, 0) : error.end + 20]
        cause, remedy = "the name is not UTF-8", "rename the file"
    elif isinstance(error, ValueError) and "embedded null" in text:
        cause, remedy = "a name holds a null character", "remove it"
    elif isinstance(error, RuntimeError) and text.startswith("Symlink loop from "):  # before Python 3.13
        path = path or text.removeprefix("Symlink loop from ").strip("'")
        cause, remedy = os.strerror(errno.ELOOP), _REMEDIES[errno.ELOOP]
    elif isinstance(error, RuntimeError) and text == "can't start new thread":
        cause, remedy = text, "free some memory, or use fewer --threads"
    else:
        return None
    return f"{path}: cannot {action} it ({cause}); {remedy}" if path else f"the system refused ({cause}); {remedy}"
