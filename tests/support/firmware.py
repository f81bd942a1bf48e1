"""Compiling exported files against stand-ins for TFLite Micro's headers, with its Python runtime doing the work."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgewise

from support.runtimes import micro

needs_compiler = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("c++")), reason="there is no C compiler")
_STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
_MAIN = """#include <stdio.h>
#include "NAME_model.h"
static uint8_t arena[UPPER_ARENA_BYTES];
int main(void) {
#ifdef UPPER_LABEL_COUNT
  for (int i = 0; i < UPPER_LABEL_COUNT; ++i) fprintf(stderr, "%s\\n", NAME_labels[i]);
#endif
  return NAME_self_test(arena, sizeof arena);
}
"""


def build(folder, name):
    """The array and the caller as C, and the self-test as C++."""
    (folder / "main.c").write_text(_MAIN.replace("NAME", name).replace("UPPER", name.upper()))
    mock = Path(__file__).with_name("micro_mock")
    subprocess.run(["cc", "-std=c99", *_STRICT, "-c", "main.c", f"{name}_model.c"], cwd=folder, check=True)
    parts = ["main.o", f"{name}_model.o", f"{name}_self_test.cc"]
    subprocess.run(["c++", "-std=c++17", *_STRICT, f"-I{mock}", *parts, "-o", "firmware"], cwd=folder, check=True)


def boot(folder):
    return subprocess.run([folder / "firmware"], cwd=folder, capture_output=True, encoding="utf-8", check=False)


def self_test(folder, name, arena=2**22):
    """A first boot gives the stored input. The second sees what TFLite Micro makes of it, with the array's model."""
    build(folder, name)
    boot(folder)
    model = edgewise.load(folder / f"{name}_model.c")
    inputs = [
        np.fromfile(folder / f"input_{i}", value.dtype.numpy, value.type.size).reshape(value.shape)
        for i, value in enumerate(model.graph.inputs)
    ]
    for i, array in enumerate(micro(model.source.content, inputs, len(model.graph.outputs), arena)):
        array.tofile(folder / f"output_{i}")
    return boot(folder)
