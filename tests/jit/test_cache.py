import ctypes
import errno
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from edgewise import jit
from edgewise.jit import cache

from support.systems import IS_WINDOWS, posix_only


@dataclass(frozen=True)
class Answer(jit.Kernel):
    number: int

    def emit(self, f, arguments, task, scratch):
        arguments[0] = task + self.number


def compiled_and_answer(kernel):
    library, word = jit.Library([kernel]), ctypes.c_int64()
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(library[kernel])(ctypes.addressof(word), 1, 0)
    return library.compiled, word.value


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEWISE_CACHE_DIR", str(tmp_path))
    return tmp_path / "code"


def test_code_is_compiled_once_for_each_description_and_machine(folder):
    first, other_machine = Answer(jit.host(), 41), replace(jit.host(), registers=7)
    kernels = [first, first, replace(first, number=9), replace(first, machine=other_machine)]
    assert [*map(compiled_and_answer, kernels)] == [(1, 42), (0, 42), (1, 10), (1, 42)]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:200] + b"\xcc" * 40 + b[240:]])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    compiled_and_answer(Answer(jit.host(), 1))
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiled_and_answer(Answer(jit.host(), 1)) for _ in range(2)] == [(1, 2), (0, 2)]


def test_an_unwritable_cache_only_costs_a_recompile(folder):
    folder.write_text("a file in the way")
    assert [compiled_and_answer(Answer(jit.host(), 1)) for _ in range(2)] == [(1, 2), (1, 2)]


def let_everyone_write(folder):
    if IS_WINDOWS:
        security, descriptor = ctypes.windll.advapi32, ctypes.c_void_p()
        parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
        assert parse("D:(A;OICI;FA;;;WD)", 1, ctypes.byref(descriptor), None)
        assert security.SetFileSecurityW(str(folder), 4, descriptor)
    else:
        folder.chmod(0o777)


def test_a_cache_that_others_can_write_is_not_trusted(folder):
    compiled_and_answer(Answer(jit.host(), 1))
    let_everyone_write(folder)
    assert compiled_and_answer(Answer(jit.host(), 1)) == (1, 2)


def test_the_cache_does_not_grow_without_limit(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 4)
    for number in range(12):
        compiled_and_answer(Answer(jit.host(), number))
    assert 0 < len(list(folder.iterdir())) <= 4


@pytest.mark.parametrize(
    "obstacle", [Path.mkdir, *([] if IS_WINDOWS else [os.mkfifo, lambda entry: entry.symlink_to(entry)])]
)
def test_something_else_in_an_entrys_place_only_costs_a_recompile(folder, obstacle):
    compiled_and_answer(Answer(jit.host(), 1))
    (entry,) = folder.iterdir()
    entry.unlink()
    obstacle(entry)
    assert compiled_and_answer(Answer(jit.host(), 1)) == (1, 2)


def test_a_full_disk_only_costs_a_recompile(folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    assert [compiled_and_answer(Answer(jit.host(), 1)) for _ in range(2)] == [(1, 2), (1, 2)]
    assert not list(folder.iterdir())


@posix_only
def test_a_user_without_a_home_gets_no_litter_in_the_working_folder(tmp_path, monkeypatch):
    for name in ("EDGEWISE_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert compiled_and_answer(Answer(jit.host(), 1)) == (1, 2)
    assert not list(tmp_path.iterdir())
