"""Reading and writing files, with errors that a user can act on."""

import contextlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from edgewise.errors import InputError

PathLike = str | os.PathLike[str]


def read_file(path: Path, limit: int) -> bytes:
    """The bytes of a regular file that is neither empty nor over `limit` bytes."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: this is {kind}; name a file")
        if status.st_size == 0:
            raise InputError(f"{path}: the file is empty; copy or download it again")
        if status.st_size > limit:
            raise InputError(f"{path}: {status.st_size:,} B is over the limit of {limit:,} B; use a smaller file")
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path}: no such file; check the path") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}); check the path and its permissions") from None


def as_text(content: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows PowerShell's > writes. What is neither becomes replacement characters."""
    return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path that cannot be written or that would replace an input."""
    if any(source and source.is_dir() and path.resolve().is_relative_to(source.resolve()) for source in inputs):
        raise InputError(f"{path}: the output would change an input; choose another name")
    if path.exists():
        if not path.is_file() and not (path.is_dir() and path.suffix == ".mlpackage"):
            raise InputError(f"{path}: this is not a regular file; name a file to write")
        if any(source and source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path}: the output would replace an input; choose another name")
    elif not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; create it first")


def write_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write whole or not at all. A cache, which can be rebuilt, need not wait for the disk."""
    path = path.resolve()  # write through a symbolic link, not over it
    draft = path.with_name(f".edgewise-{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror}); choose another place") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_folder(path: Path, files: Mapping[str, bytes], *, mark: str) -> None:
    """Write whole or not at all. An existing folder is replaced only if it holds the file `mark`, as ours do."""
    path = path.resolve()
    if path.exists() and not (path / mark).is_file():
        raise InputError(f"{path}: this exists, and is not a folder of the same kind; choose another name")
    draft, retired = (path.with_name(f".edgewise-{os.urandom(6).hex()}.{end}") for end in ("part", "old"))
    try:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_file(draft / name, content)
        if path.exists():
            path.rename(retired)
        draft.rename(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write it ({error.strerror}); choose another place") from None
    finally:
        if retired.exists() and not path.exists():
            retired.rename(path)
        for leftover in (draft, retired):
            shutil.rmtree(leftover, ignore_errors=True)
