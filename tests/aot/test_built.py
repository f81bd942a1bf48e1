"""The written files, built by real compilers: under QEMU, and as C on this machine under the sanitizers."""

import subprocess
import zlib

import pytest
from hypothesis import given, settings

from edgewise import formats, ops
from edgewise.aot.code import Isa
from edgewise.aot.emulation import BOARDS, emulate
from edgewise.errors import ProofError

from support.cases import ALL_CASES, CASES, build, seeds
from support.graphs import random_graph
from support.runtimes import assert_agree, micro_runs
from support.standalone import CORES, compiled, inverted_residuals, needs_cc, needs_emulator, on_this_machine, packaged

FEW = settings(max_examples=max(settings().max_examples // 12, 1))


@needs_emulator
@pytest.mark.parametrize("isa", CORES)
@FEW
@given(seed=seeds)
def test_a_network_gives_tflite_micros_outputs_on_its_core_at_the_stated_cost(isa, seed):
    model = inverted_residuals([seed, len(isa)], "int16" if seed % 4 == 3 else "int8", (13, 5 + seed % 9))
    package, feeds, _ = packaged(model, program := compiled(model, isa, smallest=seed % 2 == 0))
    run = emulate(package, feeds, micro_runs(formats.encode(model), feeds))
    assert run.instructions == pytest.approx(program.plan.work.instructions, rel=0.1)
    assert sum(run.by_layer) == pytest.approx(run.instructions, rel=0.1)
    assert program.flash_bytes <= 1.1 * run.flash_bytes + 2048


@needs_cc
@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@FEW
@given(seed=seeds)
def test_portable_c_is_clean_under_the_sanitizers(dtype, seed, tmp_path_factory):
    model = random_graph(seed, dtype) if seed % 2 and dtype != "int16" else inverted_residuals(seed, dtype)
    package, feeds, _ = packaged(model, compiled(model, Isa.PORTABLE, smallest=True))
    for feed, actual in zip(feeds, on_this_machine(package, feeds, tmp_path_factory.mktemp("c")), strict=True):
        assert_agree(actual, ops.Interpreter().run(model.graph, feed))


@pytest.mark.oracle
@needs_emulator
@pytest.mark.parametrize("name", sorted({*CASES, *(name for name in ALL_CASES if name.startswith("binary_"))}))
def test_each_operator_assembles_and_runs_on_some_core(name):
    seed = zlib.crc32(name.encode())
    model, isa = build(name, seed), list(Isa)[seed % 4]
    package, feeds, results = packaged(model, compiled(model, isa))
    assert emulate(package, feeds, results).stack_bytes <= package.program.plan.stack_bytes


@pytest.mark.oracle
@needs_emulator
@pytest.mark.parametrize("isa", Isa)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("flags", ["-Os -mfloat-abi=soft", "-O1", "-Og"])
def test_the_bounds_hold_with_other_flags_and_the_other_float_abi(isa, dtype, flags):
    model = inverted_residuals(3, dtype, (20, 9))
    package, feeds, results = packaged(model, program := compiled(model, isa, smallest=True, feeds_rows=True))
    flags = flags.replace("=soft", "=softfp") if isa is Isa.HELIUM else flags
    assert emulate(package, feeds, results, flags).flash_bytes <= program.flash_bytes


@needs_emulator
def test_the_emulator_catches_a_wrong_output():
    model = build("dense-int8", 0)
    package, feeds, results = packaged(model, compiled(model, Isa.DSP))
    results[2][0].flat[0] ^= 1
    with pytest.raises(ProofError, match="gives other outputs"):
        emulate(package, feeds, results)


@needs_emulator
@pytest.mark.parametrize("abi", ["soft", "hard"])
def test_two_models_link_into_one_firmware(abi, tmp_path):
    sources = {"main.c": b'#include "a.h"\n#include "b.h"\nvoid start(void *p) { a_run(p); b_run(p); }\n'}
    for name in "ab":
        sources |= packaged(model := inverted_residuals(0), compiled(model, Isa.DSP), name)[0].sources
    for name, content in sources.items():
        (tmp_path / name).write_bytes(content)
    flags = [*BOARDS[Isa.DSP].flags.split(), f"-mfloat-abi={abi}", "-nostartfiles", "-estart", "-Wl,--fatal-warnings"]
    files = [name for name in sources if not name.endswith(".h")]
    assert subprocess.run(["arm-none-eabi-gcc", *flags, *files], cwd=tmp_path).returncode == 0
