"""The per-user store of compiled code. A damaged or unwritable store only costs a recompile."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from edgewise import system
from edgewise.errors import InputError
from edgewise.files import write_file

MAX_ENTRIES = 20_000
_DIGEST_BYTES = 32


class CodeCache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("EDGEWISE_CACHE_DIR") or _usual_root(), "code")
        with contextlib.suppress(RuntimeError):
            self.folder = self.folder.expanduser()
        self.problem = self._prepare()
        """Why the folder is left alone, if it is."""
        self.is_usable = self.problem is None

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            path = self.folder / key
            entry = path.read_bytes() if self.is_usable and path.is_file() else b""
            if entry[:_DIGEST_BYTES] == _digest(key, entry[_DIGEST_BYTES:]):
                return entry[_DIGEST_BYTES:]
        return None

    def put(self, key: str, code: bytes) -> bool:
        """Whether it was stored."""
        if self.is_usable:
            with contextlib.suppress(InputError, RuntimeError):  # the latter from a loop of links
                write_file(self.folder / key, _digest(key, code) + code, durable=False)
                return True
        return False

    def trim(self) -> None:
        """When over the limit, drop the older half."""
        with contextlib.suppress(OSError):
            entries = list(os.scandir(self.folder)) if self.is_usable else []
            if len(entries) > MAX_ENTRIES:
                for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: len(entries) // 2]:
                    Path(entry).unlink()

    def _prepare(self) -> str | None:
        if self.folder.parts[0] == "~":
            return "there is no home folder to keep it in"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # What is in here gets executed, so nobody else may be able to write it.
            return "another user can write to it" if system.others_can_write(self.folder) else None
        except OSError as error:
            return f"it cannot be created ({error.strerror})"


def _usual_root() -> str:
    try:
        return platformdirs.user_cache_dir("edgewise", appauthor=False)
    except (KeyError, RuntimeError):  # as in a container that runs under a user ID with no account
        return "~/.cache/edgewise"


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
