"""Headless Chromium, on local files only."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
needs_browser = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")

_OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def rendered(page: Path, script: str = "") -> str:
    """The DOM once the page's own scripts have run, and then `script`, which may click on things."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "page.html")
        copy.write_bytes(page.read_bytes() + (f"<script>{script}</script>".encode() if script else b""))
        return _chromium(copy, "--dump-dom")


def screenshot(page: Path, picture: Path, width: int = 1100, height: int = 1400) -> None:
    _chromium(page, f"--screenshot={picture}", f"--window-size={width},{height}", "--hide-scrollbars")


def _chromium(page: Path, *flags: str) -> str:
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses to start as root
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [CHROMIUM, *_OFFLINE.split(), *["--no-sandbox"] * is_root, f"--user-data-dir={profile}", *flags]
        done = subprocess.run([*command, page.resolve().as_uri()], capture_output=True, check=True, timeout=120)
    return done.stdout.decode()
