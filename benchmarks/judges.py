"""Running a command as a user would, and asking Vela about what it wrote."""

import json
import subprocess
import sys
import time
from pathlib import Path

import edgewise
from edgewise import devices

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from support import vela


def timed_command(*words, statuses=(0,)):
    """Its seconds in a new process, and its report."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "edgewise", *map(str, words), "--json"], capture_output=True, text=True
    )
    if done.returncode not in statuses:
        sys.exit(done.stderr or done.stdout)
    return time.perf_counter() - start, json.loads(done.stdout)


def compiled_by_vela(path, target):
    """With the command that `check` prints."""
    (found,) = edgewise.check(path, target).targets
    return vela.compiled(
        path.read_bytes(), devices.toolchain_for(devices.find_target(target)).compile_command(found, "")[2:]
    )
