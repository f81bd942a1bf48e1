"""For tests that differ between systems."""

import ctypes
import os
import shutil
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="Windows has no such thing")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
windows_only = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")

C_LIBRARY = ctypes.CDLL("ucrtbase" if IS_WINDOWS else None)


def forbid_access(address, size):
    """To whole pages."""
    place = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if IS_WINDOWS:
        assert ctypes.windll.kernel32.VirtualProtect(*place, 1, ctypes.byref(ctypes.c_uint32()))  # PAGE_NOACCESS
    else:
        assert C_LIBRARY.mprotect(*place, 0) == 0


def require_gcc():
    """Of a POSIX system, whose libraries and programs the tests know how to name."""
    if IS_WINDOWS or not shutil.which("gcc"):
        pytest.skip("needs GCC, and a POSIX system")
