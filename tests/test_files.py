"""A folder changes whole or not at all, wherever the system fails."""

import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from edgewise.errors import InputError, MachineError, system_errors
from edgewise.files import check_folder, check_output, write_folder

from support.systems import IS_WINDOWS

OLD = {"index": b"old", "a": b"old", "sub/b": b"old", "sub/c": b"old", "gone": b"old"}
NEW = {"index": b"new", "a": b"new", "sub/b": b"new", "added": b"new"}
MINE = {"notes": b"mine"}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("owner", "call"), [(Path, "replace"), (Path, "mkdir"), (os, "fsync")])
def test_a_failure_at_any_step_leaves_the_old_files(owner, call, tmp_path, monkeypatch):
    write_folder(tmp_path, OLD | MINE)
    real, entries = getattr(owner, call), set(tmp_path.rglob("*"))
    for failing in itertools.count():
        steps = itertools.count()

        def fail(*args, steps=steps, failing=failing, **keywords):
            if call == "replace" and (tmp_path / "index").exists():
                assert {(tmp_path / name).read_bytes() for name in ("index", "a", "sub/b")} in ({b"old"}, {b"new"})
            if next(steps) == failing:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args, **keywords)

        monkeypatch.setattr(owner, call, fail)
        try:
            write_folder(tmp_path, NEW, mark="index", stale=["gone"])
        except MachineError:
            assert (contents(tmp_path), set(tmp_path.rglob("*"))) == (OLD | MINE, entries)
        else:
            break
    assert failing >= len(NEW)
    assert contents(tmp_path) == NEW | MINE


def test_an_interrupt_waits_until_the_folder_is_whole(tmp_path, monkeypatch):
    write_folder(tmp_path, OLD)
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *args: (replace(*args), signal.raise_signal(signal.SIGINT)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            write_folder(tmp_path, NEW, stale=["gone"])
    finally:
        signal.signal(signal.SIGINT, previous)
    assert contents(tmp_path) == NEW


def test_only_a_package_is_replaced_by_one_and_it_keeps_other_files(tmp_path):
    write_folder(package := tmp_path / "a.mlpackage", MINE)
    with pytest.raises(InputError, match="not a folder of the same kind"):
        check_output(package)
    (package / "Manifest.json").write_bytes(b"old")
    write_folder(package, {"Manifest.json": b"new"}, mark="Manifest.json")
    assert contents(package) == MINE | {"Manifest.json": b"new"}


def test_room_and_names_are_checked_for_a_folder_that_is_not_there_yet(tmp_path):
    with pytest.raises(MachineError, match="the files need"):
        check_folder(tmp_path / "new", ["a"], size=shutil.disk_usage(tmp_path).total + 1)
    if not IS_WINDOWS:  # which may call such a name absent, and refuse it only when it is written
        with pytest.raises(MachineError, match="use a shorter name"):
            check_folder(tmp_path / "new", ["a" * 256])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bug", [ValueError("a bug"), RuntimeError("a bug"), ImportError("a bug")])
def test_a_bug_is_not_blamed_on_the_system(bug):
    with pytest.raises(type(bug), match="a bug"), system_errors():
        raise bug
