import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import edgewise
from edgewise import Builder, Quantization, formats, jit, ops
from edgewise.errors import InputError
from edgewise.jobs.demo import demo_network

from support.cases import seeds
from support.networks import random_network
from support.runtimes import assert_agree, inputs_for, litert, micro
from support.systems import linux_only, needs_fork


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@settings(max_examples=settings().max_examples // 2)
@given(seed=seeds)
def test_random_networks_equal_tflite_micro(dtype, seed):
    model = random_network(seed, dtype)
    inputs = inputs_for(model, seed)
    expected = micro(formats.encode(model), inputs, len(model.graph.outputs))
    assert_agree(edgewise.compile(model, threads=2).run(inputs), expected)


def wide_network():
    rng, net = np.random.default_rng(0), Builder()
    x = net.input((1, 40, 40, 16), name="x")
    for _ in range(3):
        x = net.layer(ops.Conv(activation=ops.Activation.RELU), x, rng.normal(0, 0.1, (16, 3, 3, 16)))
        x = net.layer(ops.DepthwiseConv(), x, rng.normal(0, 0.3, (1, 3, 3, 16)))
    return net.model(x)


def test_the_bits_do_not_depend_on_the_threads():
    model = wide_network()
    inputs = inputs_for(model)
    (expected,) = edgewise.compile(model, threads=1).run(inputs)
    assert_agree([expected], ops.interpret(model.graph, inputs))
    for threads in (2, 3, 9):
        engine = edgewise.compile(model, threads=threads)
        assert all(np.array_equal(engine.run(inputs)[0], expected) for _ in range(50))


def test_a_run_is_one_native_call(monkeypatch):
    model, calls = demo_network(), []
    engine, run = edgewise.compile(model), jit.Pool.run
    monkeypatch.setattr(jit.Pool, "run", lambda pool, program: calls.append(run(pool, program)))
    monkeypatch.setattr(ops, "evaluate", None)
    engine.run(inputs_for(model))
    assert len(calls) == 1


def test_an_operator_without_a_kernel_runs_in_numpy_and_bench_says_so():
    net = Builder()
    x = net.apply(ops.Mean(), net.apply(ops.Relu(), net.input((2, 3, 4, 5))), [0, 2])
    model = net.model(net.apply(ops.Tanh(), x))
    inputs = inputs_for(model)
    assert_agree(edgewise.compile(model).run(inputs), micro(formats.encode(model), inputs))
    assert [each.is_compiled for each in edgewise.bench(model, runs=1).operators] == [True, False, True]


def test_callers_on_several_threads_get_their_own_answers():
    model = wide_network()
    engine, feeds = edgewise.compile(model, threads=2), [inputs_for(model, seed) for seed in range(4)]
    expected = [engine.run(feed)[0] for feed in feeds]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda i: engine.run(feeds[i % 4])[0], range(100)))
    assert all(np.array_equal(result, expected[i % 4]) for i, result in enumerate(results))


@needs_fork
def test_an_engine_works_after_a_fork_in_mid_run():
    model = wide_network()
    engine, inputs, done = edgewise.compile(model, threads=2), inputs_for(model), threading.Event()
    (expected,) = engine.run(inputs)
    busy = threading.Thread(target=lambda: [engine.run(inputs) for _ in iter(done.is_set, True)])
    busy.start()
    try:
        for _ in range(5):
            if (child := os.fork()) == 0:
                os._exit(0 if np.array_equal(engine.run(inputs)[0], expected) else 1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        busy.join()


@linux_only
def test_workers_go_to_sleep_and_end_with_their_engine():
    model, tasks = wide_network(), Path("/proc/self/task")
    inputs, before = inputs_for(model), set(tasks.iterdir())
    engine = edgewise.compile(model, threads=3)
    engine.run(inputs)
    workers = set(tasks.iterdir()) - before

    def eventually(condition):
        return any(time.sleep(0.01) or condition() for _ in range(2000))

    assert len(workers) == min(3, jit.usable_cores()) - 1
    assert eventually(lambda: all("(sleeping)" in (worker / "status").read_text() for worker in workers))
    del engine
    assert eventually(lambda: not any(worker.exists() for worker in workers))


def test_the_callers_floating_point_mode_is_restored():
    net, tiny = Builder(), np.float32([1e-20])
    x = net.input([1])
    assert edgewise.compile(net.model(net.apply(ops.Mul(), x, x))).run([tiny])[0] == 0
    assert tiny * tiny > 0


def test_outputs_survive_the_next_run():
    model = wide_network()
    engine = edgewise.compile(model)
    (first,) = engine.run({"x": inputs_for(model, 0)[0]})
    kept = first.copy()
    assert not np.array_equal(engine.run(inputs_for(model, 1))[0], kept)
    assert np.array_equal(first, kept)


def test_free_axes_follow_the_arrays_through_shape_arithmetic():
    net = Builder()
    x = net.input((1, 4, 4, 2), free_axes=(0, 1, 2))
    y = net.layer(ops.Conv(stride=(2, 2)), x, np.random.default_rng(0).normal(size=(3, 3, 3, 2)))
    batch = net.apply(ops.StridedSlice(shrink_axis_mask=1), net.apply(ops.ShapeOf(), y), [0], [1], [1])
    shape = net.apply(ops.Stack(), batch, np.array(-1, np.int32))
    content = formats.encode(net.model(net.apply(ops.Reshape(), y, shape)))
    engine = edgewise.compile(formats.decode(content))
    for size in [(1, 4, 4, 2), (3, 7, 5, 2), (1, 4, 4, 2)]:
        inputs = [np.random.default_rng(1).random(size, np.float32)]
        assert_agree(engine.run(inputs), litert(content, inputs))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ([np.zeros((1, 5), np.int8)], "is 1x4, but the array is 1x5"),
        ([np.zeros((1, 4), np.float32)], r"is int8, but the array is float32; store round\(real / 0.5\) -3"),
        ([np.zeros((1, 4), np.uint8)], "is int8, but the array is uint8"),
        ([], "takes 1 input, not 0"),
        ({"y": np.zeros((1, 4), np.int8)}, "no input 'y'; give 'x'"),
        ({"x": np.zeros((1, 4), np.int8), "arr_0": np.zeros((1, 4), np.int8)}, "exactly once"),
        ("x.npy", "cannot be a str"),
    ],
)
def test_unsuitable_inputs_are_refused(feed, message):
    net = Builder()
    model = net.model(net.apply(ops.Relu(), net.input((1, 4), "int8", Quantization.of(0.5, -3), name="x")))
    with pytest.raises(InputError, match=message):
        edgewise.compile(model).run(feed)
