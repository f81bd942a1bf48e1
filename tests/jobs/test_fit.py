import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings

import edgewise
from edgewise import formats, measure, memory, ops, search
from edgewise.devices import find_target
from edgewise.errors import ProofError
from edgewise.jobs.demo import demo_network

from support import tables
from support.cases import seeds
from support.networks import random_network
from support.runtimes import assert_agree, inputs_for, micro, micro_accepts, packed, unpacked


def test_a_model_runs_in_an_arena_that_was_too_small(demo_file):
    before, output = demo_file.read_bytes(), demo_file.with_name("fitted.tflite")
    result = edgewise.fit(demo_file, "tflm-host", output, ram=64_000)
    assert (result.before.fits, result.fits, result.after.arena.gaps) == (False, True, 0)
    assert not micro_accepts(before, 64_000)
    inputs = inputs_for(demo_network())
    (scores,) = micro(output.read_bytes(), inputs, arena=result.after.arena_bytes)
    assert_agree([scores], micro(before, inputs))
    assert len(set(scores.flat)) > 2
    assert demo_file.read_bytes() == before


@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_fitting_never_harms(tmp_path_factory, seed):
    model, output = random_network(seed), tmp_path_factory.mktemp("fit") / "fitted.tflite"
    result = edgewise.fit(model, "tflm-host", output)
    assert result.after.arena_bytes <= result.before.arena_bytes
    assert (result.proof is None) == (result.after.arena_bytes == result.before.arena_bytes)
    inputs, count = inputs_for(model), len(model.graph.outputs)
    expected = micro(formats.encode(model), inputs, count)
    assert_agree(micro(output.read_bytes(), inputs, count, result.after.arena_bytes), expected)


def test_the_same_file_comes_out_every_time_and_keeps_its_labels(demo_file):
    demo_file.write_bytes(tables.with_labels(unpacked(demo_file.read_bytes())))
    first, second, third = (demo_file.with_name(f"{name}.tflite") for name in "abc")
    edgewise.fit(demo_file, "rp2040", first)
    edgewise.fit(demo_file, "rp2040", second)
    assert edgewise.fit(first, "rp2040", third).proof is None
    assert first.read_bytes() == second.read_bytes() == third.read_bytes()
    assert zipfile.ZipFile(io.BytesIO(first.read_bytes())).read("labels.txt") == b"yes\nno\n"


def corrupted(model, victim, culprit):
    """Our plan, with one operator's result put over another's."""
    planned = search.plan_arena(model, find_target("tflm-host")).model
    nodes = model.graph.nodes
    plan = dict(planned.plan) | {nodes[culprit].output: planned.plan[nodes[victim].output]}
    return planned.with_plan(plan)


def test_the_proof_rejects_a_corrupted_plan():
    model = demo_network()
    content, inputs = formats.encode(corrupted(model, 1, 2)), inputs_for(model)
    assert not np.array_equal(micro(content, inputs), micro(formats.encode(model), inputs))
    with pytest.raises(ProofError, match="differs at"):
        measure.prove_identical(model, formats.decode(content))


def test_the_proof_sees_damage_that_a_saturated_output_hides():
    net = edgewise.Builder()
    x = net.input([64])
    y, z = net.apply(ops.Tanh(), x), net.apply(ops.Logistic(), x)
    model = net.model(net.apply(ops.Mul(), net.apply(ops.Relu(), net.apply(ops.Add(), y, z)), np.float32([0])))
    assert measure.prove_identical(model, model.with_plan({y: 0, z: 256})).tensors == 5
    with pytest.raises(ProofError, match="differs at Add"):
        measure.prove_identical(model, model.with_plan({y: 0, z: 128}))


@pytest.mark.parametrize("validator", [memory.plan_fault, lambda *_: None], ids=["validator", "proof"])
def test_either_guard_alone_keeps_a_wrong_plan_off_the_disk(demo_file, monkeypatch, validator):
    wrong = corrupted(demo_network(), 1, 2)
    monkeypatch.setattr(search, "plan_arena", lambda *_: search.Planned(wrong, 1))
    monkeypatch.setattr(memory, "plan_fault", validator)
    with pytest.raises(ProofError, match="nothing was written"):
        edgewise.fit(demo_file, "tflm-host", demo_file.with_name("fitted.tflite"))
    assert list(demo_file.parent.iterdir()) == [demo_file]


def test_a_wrong_stored_plan_is_reported_and_replaced(tmp_path):
    model = formats.decode(formats.encode(corrupted(demo_network(), 1, 2)))
    result = edgewise.fit(model, "tflm-host", tmp_path / "fitted.tflite")
    assert "writes 'block1/pointwise' over 'block1/depthwise'" in result.before.warnings[0]
    assert result.proof and not result.after.warnings


def test_a_stale_plan_is_reported_and_replaced(tmp_path):
    model = demo_network()
    table = unpacked(formats.encode(model.with_plan({model.graph.inputs[0]: 0})))
    table.subgraphs[0].tensors.append(tables.tensor("added later"))
    assert not micro_accepts(packed(table))
    result = edgewise.fit(formats.decode(packed(table)), "tflm-host", tmp_path / "fitted.tflite")
    assert "another graph" in result.before.obstacles[0].reason
    assert result.fits and micro_accepts(result.output.read_bytes(), result.after.arena_bytes)


def test_a_plan_that_cannot_be_proved_is_withheld(demo_file):
    table = unpacked(demo_file.read_bytes())
    table.operatorCodes[table.subgraphs[0].operators[-1].opcodeIndex] = tables.code(tables.OPERATOR.L2_NORMALIZATION)
    result = edgewise.fit(formats.decode(packed(table)), "tflm-host", demo_file)
    assert "cannot be proved (operator 13 (L2_NORMALIZATION)" in result.unchanged_because
    assert demo_file.read_bytes() == packed(table)
