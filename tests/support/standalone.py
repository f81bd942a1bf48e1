"""Compiling a model, and running it in the simulator, under QEMU, or as C on this machine."""

import shutil
import subprocess

import numpy as np
import pytest

from edgewise import formats, ops
from edgewise.aot import emulation
from edgewise.aot.code import Core, Isa
from edgewise.aot.folder import Package
from edgewise.aot.program import Choices
from edgewise.aot.proof import prove
from edgewise.formats.firmware import SelfTest

from support.cases import Maker
from support.runtimes import inputs_for

CORES = [Isa.V6M, Isa.DSP, Isa.HELIUM]
needs_emulator = pytest.mark.skipif(not emulation.is_installed(), reason="needs Arm's GCC and QEMU")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-Wshadow"]
_MAIN = """#include <stdio.h>
#include <stdlib.h>
#include "net.h"
int main(void) {
  void *arena = malloc(NET_ARENA_BYTES);
  if (net_self_test(arena)) return 3;
  for (int run = 0; run < RUNS; ++run) {
    READ
    net_run(arena);
    WRITE
  }
  free(arena);
  return 0;
}
"""


def compiled(model, isa, *, smallest=False, is_compact=False, **options):
    choices = Choices(model.graph, Core(isa), isa, {}, **options)
    return choices.trade_off(is_compact=is_compact)[-1] if smallest else choices.fastest(is_compact=is_compact)


def feeds_for(model):
    """The first two are alike, as in the self-test."""
    return [inputs_for(model, seed) for seed in (0, 0, 1)]


def packaged(model, program, name="net"):
    feeds = feeds_for(model)
    results, _ = prove(program, model.graph, feeds)
    return Package(name, "board", program, SelfTest(feeds[0], results[0], results[1])), feeds, results


def on_this_machine(package, feeds, folder):
    """The outputs of each run, under the address and undefined-behavior sanitizers."""
    graph = package.program.lowered.graph
    reads = (
        f"if (!fread(net_input(arena, {i}), {x.type.nbytes}, 1, stdin)) return 4;" for i, x in enumerate(graph.inputs)
    )
    writes = (f"fwrite(net_output(arena, {i}), {y.type.nbytes}, 1, stdout);" for i, y in enumerate(graph.outputs))
    main = (
        _MAIN.replace("RUNS", str(len(feeds)))
        .replace("READ", "\n    ".join(reads))
        .replace("WRITE", "\n    ".join(writes))
    )
    for name, content in (package.sources | {"main.c": main.encode()}).items():
        (folder / name).write_bytes(content)
    sources = [name for name in package.sources if name.endswith(".c")]
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *STRICT, *sanitizers, *sources, "main.c", "-o", "main"], cwd=folder, check=True)
    given = b"".join(x.tobytes() for feed in feeds for x in feed)
    with (folder / "outputs").open("w+b") as outputs:
        subprocess.run(
            ["./main"], cwd=folder, input=given, stdout=outputs, check=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
        )
        outputs.seek(0)
        return [
            [np.fromfile(outputs, y.dtype.numpy, y.type.size).reshape(y.shape) for y in graph.outputs] for _ in feeds
        ]


def inverted_residuals(seed, dtype="int8", size=None):
    """Blocks as in MobileNetV2, with sizes around the edges of every tile, and sometimes tables and gates."""
    m = Maker(seed, dtype)
    x = m.input((1, *(size or (m.between(6, 15), m.between(1, 13))), m.pick(1, 3, 4)))
    x = m.layer(
        ops.Conv(stride=m.pair(1, 2), activation=ops.Activation.RELU), x, (m.pick(3, 4, 6, 9), 3, 3, x.shape[3])
    )
    for _ in range(m.between(1, 3)):
        wide, taps, stride = m.pick(7, 12, 16, 17, 24, 33), m.pick(3, 3, 5), m.pick((1, 1), (1, 1), (2, 2))
        y = m.layer(ops.Conv(activation=m.activation()), x, (wide, 1, 1, x.shape[3]))
        if dtype != "int16" and m.pick(False, False, True):
            y = m.net.apply(ops.Mul(), y, m.net.apply(ops.Logistic(), y), quantization=y.type.quantization)
        y = m.layer(ops.DepthwiseConv(stride=stride, activation=m.activation()), y, (1, taps, taps, wide))
        y = m.layer(ops.Conv(), y, (x.shape[3], 1, 1, wide))
        x = m.net.apply(ops.Add(), x, y, quantization=m.range(-5, -3)) if y.shape == x.shape else y
    if m.pick(False, True):
        x = m.net.apply(ops.Mean(), x, [1, 2], quantization=x.type.quantization)
    return formats.decode(formats.encode(m.net.model(x)))
