"""The per-user store of compiled code. A damaged or unwritable store only costs a recompile."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from edgewise.errors import InputError
from edgewise.files import write_file

MAX_ENTRIES = 20_000
_DIGEST_BYTES = 32


class CodeCache:
    def __init__(self) -> None:
        root = os.environ.get("EDGEWISE_CACHE_DIR") or platformdirs.user_cache_path("edgewise")
        self.folder = Path(root) / "code"
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.folder.stat()
            # What is in here gets executed, so nobody else may be able to write it.
            self.is_usable = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        except OSError:
            self.is_usable = False

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(OSError):
            entry = (self.folder / key).read_bytes() if self.is_usable else b""
            if entry[:_DIGEST_BYTES] == _digest(key, entry[_DIGEST_BYTES:]):
                return entry[_DIGEST_BYTES:]
        return None

    def put(self, key: str, code: bytes) -> None:
        if self.is_usable:
            with contextlib.suppress(InputError):
                write_file(self.folder / key, _digest(key, code) + code, durable=False)

    def trim(self) -> None:
        """When over the limit, drop the older half."""
        with contextlib.suppress(OSError):
            entries = list(os.scandir(self.folder)) if self.is_usable else []
            if len(entries) > MAX_ENTRIES:
                for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: len(entries) // 2]:
                    Path(entry).unlink()


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
