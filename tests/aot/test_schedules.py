"""Streaming, placement and the proof, with TFLite Micro as the judge."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings

from edgewise import formats
from edgewise.aot.code import Core, Isa, thumb
from edgewise.aot.program import MOST_SLOWDOWN, Choices, Program
from edgewise.aot.proof import Device, prove
from edgewise.errors import ProofError, UnsupportedError

from support.cases import build, seeds
from support.graphs import random_graph
from support.runtimes import assert_agree, micro_runs
from support.standalone import compiled, feeds_for, inverted_residuals


@pytest.mark.parametrize("isa", Isa)
@settings(max_examples=settings().max_examples // 6)
@given(seed=seeds)
def test_every_schedule_on_the_trade_off_gives_tflite_micros_outputs(isa, seed):
    model = inverted_residuals([seed, len(isa)], "int16" if seed % 4 == 3 else "int8")
    feeds, programs = feeds_for(model), Choices(model.graph, Core(isa), isa, {}, feeds_rows=seed % 2 == 1).trade_off()
    expected = micro_runs(formats.encode(model), feeds)
    for program in programs:
        for actual, wanted in zip(prove(program, model.graph, feeds)[0], expected, strict=True):
            assert_agree(actual, wanted)
    rams, times = zip(*((each.plan.ram_bytes, each.plan.work.cycles) for each in programs), strict=True)
    assert list(rams) == sorted(set(rams), reverse=True) and list(times) == sorted(times)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_a_branchy_graph_is_right_in_the_least_ram(dtype, seed):
    model = random_graph(seed, dtype)
    try:
        program = compiled(model, list(Isa)[seed % 4], smallest=True)
    except UnsupportedError as error:  # TFLite Micro has no such int16 kernels either
        assert dtype == "int16" and ("RESIZE_BILINEAR" in str(error) or "different scales" in str(error))
        assume(False)
    assert prove(program, model.graph, feeds_for(model))[1] > 0 or not program.lowered.lowering.steps


def test_streaming_needs_less_than_the_largest_tensor_and_feeding_rows_less_than_the_input():
    model = inverted_residuals(1, size=(96, 24))
    choices, largest = (
        Choices(model.graph, Core(Isa.DSP), Isa.DSP, {}),
        max(x.type.nbytes for x in model.graph.producers()),
    )
    fastest, smallest = choices.best(), choices.best(smallest=True)
    assert smallest.plan.ram_bytes < largest / 2 and fastest.plan.ram_bytes > largest
    assert smallest.plan.work.instructions <= MOST_SLOWDOWN * fastest.plan.work.instructions
    assert choices.best(ram=fastest.plan.ram_bytes - 1).plan.ram_bytes < fastest.plan.ram_bytes
    assert compiled(model, Isa.DSP, smallest=True, feeds_rows=True).plan.arena_bytes < smallest.plan.arena_bytes


def test_code_is_made_smaller_when_flash_is_short():
    model = inverted_residuals(1, size=(20, 24))
    choices = Choices(model.graph, Core(Isa.DSP), Isa.DSP, {})
    usual = choices.best()
    assert choices.best(flash=usual.flash_bytes - 1).flash_bytes < usual.flash_bytes


def test_state_is_not_copied_where_it_can_be_used_in_place():
    program = compiled(build("running_total-float32", 0), Isa.DSP)
    assert sum(step.is_copy for step in program.lowered.lowering.steps) < 2


def moved(program, change):
    schedule = program.plan.schedule
    offsets = {owner: change(owner, offset) for owner, offset in schedule.offsets.items()}
    return Program(program.lowered, replace(program.plan, schedule=replace(schedule, offsets=offsets)))


@pytest.mark.parametrize("isa", Isa)
def test_the_proof_catches_overlapping_buffers_and_a_short_arena(isa):
    model = inverted_residuals(2)
    program, feeds = compiled(model, isa, smallest=True), feeds_for(model)
    with pytest.raises(ProofError, match="does not give"):
        prove(moved(program, lambda _, offset: offset // 8 * 4), model.graph, feeds)
    with pytest.raises(ProofError, match="outside its memory"):
        prove(
            moved(program, lambda owner, offset: offset + 4096 * (owner not in program.lowered.inputs)),
            model.graph,
            feeds,
        )


def test_the_proof_catches_a_misaligned_word_and_a_wrong_register():
    model = build("dense-int8", 5)
    program, feeds = compiled(model, Isa.V6M), feeds_for(model)
    with pytest.raises(ProofError, match="outside its memory"):
        prove(moved(program, lambda _, offset: max(offset - 2, 0) if offset else 2), model.graph, feeds)
    kernel = next(each for each in program.functions if each.name == "conv")
    product = next(each for each in kernel.body if each.op == "mul")
    operands, product.ins = product.ins, (product.ins[0],) * 2
    try:
        with pytest.raises(ProofError, match="does not give"):
            prove(program, model.graph, feeds)
    finally:
        product.ins = operands  # the kernel is cached
    assert thumb.assemble(kernel).stack <= program.plan.stack_bytes


def test_a_reset_clears_the_state():
    model = build("lstm-int8", 1)
    program, (feed, *_) = compiled(model, Isa.DSP), feeds_for(model)
    device = Device(program)
    first, second = device.run(feed), device.run(feed)
    device.simulator.run(program.plan.schedule.reset)
    assert not np.array_equal(first, second) and np.array_equal(device.run(feed), first)
    afresh = Device(compiled(model, Isa.DSP, resets=True))
    assert np.array_equal([afresh.run(feed), afresh.run(feed)], [first, first])
