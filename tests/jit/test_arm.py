"""The engine's code for aarch64, run under qemu against the references."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings

import edgewise
from edgewise import Builder, jit, kernels, ops, passes
from edgewise.benchmark import microbenchmarks
from edgewise.engine.lowering import Setting, lower
from edgewise.jit import Function

from support.arm import CORTEX_A72, CORTEX_A76, emulating, needs_qemu
from support.cases import ALL_CASES, Maker, build
from support.runtimes import assert_agree, inputs_for

pytestmark = needs_qemu
IS_THOROUGH = not settings().derandomize
"""Under the profile `explore`, every case that has a kernel is run."""


def kernels_of(model, machine):
    nodes = passes.normalize(model.graph).nodes
    return [launch.kernel for node in nodes for launch in lower(node, Setting(machine, 2)) or ()]


def traits(kernel):
    """Its kind, and each intrinsic and conversion that it uses: where a processor's own instructions come in."""
    function = Function("kernel", kernel.machine, kernel.parameters)
    kernel.generate(function)
    return {type(kernel), *re.findall(r"@llvm\.(?:aarch64\.\w+\.)?[a-z]+|= (?:fpto|[su]ito)\w+", function.module())}


def layer(op, shape, weights, dtype="float32"):
    m = Maker(0, dtype)
    return m.net.model(m.layer(op, m.input(shape), weights))


def cell(kind):
    m = Maker(0, "float32")
    matrices = [m.weights((kind.GATES * 9, depth), dtype="float32") for depth in (5, 9)]
    return m.net.model(*m.net.apply_all(kind(), m.input((3, 1, 5)), *matrices))


@pytest.fixture(scope="module")
def models():
    cases = {name: build(name, 1) for name in ALL_CASES}
    cells = {kind.__name__: cell(kind) for kind in (ops.Rnn, ops.Gru)}
    depthwise = layer(ops.DepthwiseConv(), (1, 9, 9, 20), (1, 3, 3, 20), "int8")
    return (
        cases
        | cells
        | {"plain depthwise-int8": depthwise, "winograd": layer(ops.Conv(), (1, 16, 16, 32), (32, 3, 3, 32))}
    )


def sample(models, machine):
    """Each model that adds a trait, or a kernel in a new number format. So a new kernel's case joins by itself."""
    seen = set()
    for name, model in models.items():
        found = kernels_of(model, machine)
        own = {(type(kernel), name.rpartition("-")[2]) for kernel in found}.union(*map(traits, found))
        if own - seen or (own and IS_THOROUGH):
            seen |= own
            yield name, model


def check(name, model, threads=2):
    inputs = inputs_for(model)
    actual = edgewise.compile(model, threads).run(inputs)
    try:
        assert_agree(actual, ops.interpret(model.graph, inputs))
    except AssertionError as error:
        error.add_note(f"in the case {name}")
        raise


def test_kernels_equal_their_references_on_plain_neon(models):
    with emulating(CORTEX_A72) as emulator:
        for name, model in sample(models, CORTEX_A72):
            check(name, model)
    assert {kernels.Convolution, kernels.Winograd, kernels.Depthwise, kernels.IntegerDepthwise} <= set(
        map(type, emulator.routines)
    )


def test_int8_layers_equal_their_references_with_dot_products(models):
    layers = {name: m for name, m in models.items() if name.endswith("int8") and ops.macs(m.graph.nodes[-1])}
    with emulating(CORTEX_A76):
        for name, model in [*sample(layers, CORTEX_A76), ("conv-int8", build("conv-int8", 2))]:
            check(name, model)


def test_a_processor_without_dot_products_stops_at_them():
    """So the test on plain NEON could not pass with one, and the test with them does use them."""
    model = layer(ops.Conv(), (1, 4, 4, 16), (16, 1, 1, 16), "int8")
    boastful = replace(CORTEX_A72, features=("+neon", "+dotprod"))
    with pytest.raises(AssertionError, match="ended with status -4"), emulating(boastful):
        check("dot products", model)


@pytest.mark.parametrize("machine", [CORTEX_A72, CORTEX_A76], ids=["exclusive loads", "atomic instructions"])
def test_the_scheduler_shares_a_network_among_threads(machine):
    rng, net = np.random.default_rng(0), Builder()
    x = net.input((1, 24, 24, 8))
    for _ in range(2):
        x = net.apply(ops.Add(), x, net.layer(ops.Conv(), x, rng.normal(0, 0.1, (8, 3, 3, 8))))
    model = net.model(x)
    feeds = [inputs_for(model, seed) for seed in range(4)]
    with emulating(machine) as emulator:
        engine = edgewise.compile(model, threads=3)
        for inputs in feeds:
            assert_agree(engine.run(inputs), ops.interpret(model.graph, inputs))
    assert emulator.threads_started == 2


def test_denormals_are_flushed():
    net = Builder()
    x = net.input([2])
    with emulating(CORTEX_A72):
        (squares,) = edgewise.compile(net.model(net.apply(ops.Mul(), x, x))).run([np.float32([1e-20, 3])])
    assert squares.tolist() == [0, 9]


def test_training_takes_the_same_steps_as_on_this_machine():
    m = Maker(0, "float32")
    x = m.layer(ops.Conv(activation=ops.Activation.RELU), m.input((1, 8, 8, 3)), (6, 3, 3, 3))
    x = m.net.apply(ops.MaxPool(size=(2, 2), stride=(2, 2)), m.layer(ops.DepthwiseConv(), x, (1, 3, 3, 6)))
    model = m.net.model(m.layer(ops.Dense(), m.net.apply(ops.Mean(), x, [1, 2]), (3, 6)))
    inputs, labels = m.rng.normal(size=(4, 8, 8, 3)).astype(np.float32), np.array([0, 1, 2, 0])

    def losses():
        trainer = edgewise.Trainer(model, optimizer="sgd", learning_rate=0.03, batch_size=4, threads=2)
        return [trainer.step([inputs], [labels]) for _ in range(3)]

    with emulating(CORTEX_A72):
        emulated = losses()
    assert emulated == pytest.approx(losses(), rel=1e-5)
    assert emulated[2] < emulated[0]


@pytest.mark.parametrize("machine", [CORTEX_A72, CORTEX_A76], ids=["plain", "dot products"])
def test_the_probes_keep_their_work_on_arm(machine):
    assert jit.assembly(microbenchmarks.FloatPeak(machine)).count("fmla") == microbenchmarks.SUMS
    assert jit.assembly(microbenchmarks.IntegerPeak(machine)).count("sdot") == microbenchmarks.SUMS * machine.has(
        "dotprod"
    )
