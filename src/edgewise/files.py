"""Reading and writing files, with errors that a user can act on."""

import contextlib
import os
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from edgewise import system
from edgewise.errors import InputError, MachineError, system_errors

PathLike = str | os.PathLike[str]
PACKAGE_MARK = "Manifest.json"
"""What tells a Core ML package from any other folder."""


def path_of(given: object) -> Path | None:
    """For an argument that is either a path or the thing itself."""
    return Path(given) if isinstance(given, str | os.PathLike) else None


def read_file(path: Path, limit: int) -> bytes:
    """The bytes of a regular file that is neither empty nor over `limit` bytes."""
    with system_errors(path, "read"):
        if (status := _status(path)) is None:
            raise InputError(f"{path}: no such file; check the path")
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise InputError(f"{path}: this is {kind}; name a file")
        if status.st_size == 0:
            raise InputError(f"{path}: the file is empty; copy or download it again")
        if status.st_size > limit:
            raise InputError(f"{path}: {status.st_size:,} B is over the limit of {limit:,} B; use a smaller file")
        return path.read_bytes()


def as_text(content: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows PowerShell's > writes. What is neither becomes replacement characters."""
    return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


def in_name_order(paths: Iterable[Path]) -> list[Path]:
    """The same on every system. Windows' paths would sort without regard to case."""
    return sorted(paths, key=lambda path: path.parts)


def check_output(path: Path, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path that cannot be written or that would replace an input."""
    sources = [source for source in inputs if source and os.path.exists(source)]  # noqa: PTH110 (it never raises)
    with system_errors(path, "write"):
        status, target = _status(path), path.resolve()
        if any(source.is_dir() and target.is_relative_to(source.resolve()) for source in sources):
            raise InputError(f"{path}: the output would change an input; choose another name")
        if status is None:
            if not (parent := target.parent if path.is_symlink() else path.parent).is_dir():
                raise InputError(f"{path}: the folder {parent} does not exist; create it first")
        elif path.is_dir() and path.suffix == ".mlpackage":
            _require_package(path)
        elif not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: this is not a regular file; name a file to write")
        elif any(map(path.samefile, sources)):
            raise InputError(f"{path}: the output would replace an input; choose another name")
        # Only a real write finds every refusal: permissions, a read-only mount, a quota or a full disk.
        probe = _beside(target)
        try:
            _create(probe, b"\0", durable=False)
        finally:
            _discard(probe)


def check_folder(folder: Path, names: Iterable[str], *inputs: Path | None, size: int = 0) -> None:
    """The same, for files of these names in a folder that need not exist yet. They take at least `size` bytes."""
    with system_errors(folder, "write"):
        exists = _status(folder) is not None
        if exists and not folder.is_dir():
            raise InputError(f"{folder}: this is not a folder; name a folder to write into")
        if not exists:
            check_output(folder, *inputs)
        disk = folder if exists else folder.resolve().parent
        usage = shutil.disk_usage(disk)
        if usage.total and usage.total - usage.used < size:  # some network file systems report no sizes
            raise MachineError(
                f"{folder}: the files need {size:,} B, and the disk has {usage.free:,} B free; "
                "free some disk space, or choose another place"
            )
    for name in names:
        if exists:
            check_output(folder / name, *inputs)
        else:
            with system_errors(folder / name, "write"):
                _status(disk / name)  # fails if the name is too long for this disk


def write_file(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write whole or not at all. A cache, which can be rebuilt, need not wait for the disk."""
    with system_errors(path, "write"):
        target = path.resolve()  # write through a symbolic link, not over it
        draft = _beside(target)
        try:
            _create(draft, content, durable=durable)
            system.move(draft, target)
        finally:
            _discard(draft)


def write_folder(path: Path, files: Mapping[str, bytes], *, mark: str = "", stale: Sequence[str] = ()) -> None:
    """Write all of the files and remove the `stale` ones, or else change nothing. Other files are left alone.

    A subfolder is replaced whole. The file `mark` is away while the others change, so that not even a killed process
    leaves a mixed folder that looks complete.
    """
    with system_errors(path, "write"):
        folder = path.resolve()
        exists = _status(folder) is not None
        if exists and mark == PACKAGE_MARK:
            _require_package(path)
        draft = _beside(folder / "draft" if exists else folder)
        try:
            draft.mkdir()
            for name, content in files.items():
                with system_errors(path / name, "write"):
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    _create(draft / name, content, durable=True)
            if exists:
                _exchange(folder, draft, sorted((each.name for each in draft.iterdir()), key=mark.__eq__), stale)
            else:
                system.move(draft, folder)
        finally:
            _discard(draft)


def _exchange(folder: Path, draft: Path, names: Sequence[str], stale: Sequence[str]) -> None:
    """Move the old entries aside, the last one first, and then the new ones in. On a failure, undo every move."""
    old = [folder / name for name in dict.fromkeys((*reversed(names), *stale)) if os.path.lexists(folder / name)]
    retiring = [(path, _beside(path, "old")) for path in old]
    done = []
    with _uninterrupted():
        try:
            for source, target in (*retiring, *((draft / name, folder / name) for name in names)):
                system.move(source, target)
                done.append((source, target))
        except BaseException:
            for source, target in reversed(done):
                system.move(target, source)
            raise
        for _, retired in retiring:
            _discard(retired)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a request to terminate until the end. Only the main thread may set a handler."""
    is_main, caught = threading.current_thread() is threading.main_thread(), list[int]()
    numbers = [n for n in system.ENDING_SIGNALS if is_main and signal.getsignal(n) is not None]
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in caught:
            signal.raise_signal(each)


def _require_package(folder: Path) -> None:
    if not (folder / PACKAGE_MARK).is_file():
        raise InputError(f"{folder}: this exists, and is not a folder of the same kind; choose another name")


def _status(path: Path) -> os.stat_result | None:
    """None if nothing is there. Unlike `Path.exists`, this raises for a link loop or a name that is too long."""
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _beside(path: Path, ending: str = "part") -> Path:
    return path.with_name(f".edgewise-{os.urandom(6).hex()}.{ending}")


def _create(path: Path, content: bytes, *, durable: bool) -> None:
    with path.open("xb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
