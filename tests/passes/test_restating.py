"""The passes that give operators the forms which accelerators and integer kernels take."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import edgewise
from edgewise import Builder, ops
from edgewise.passes.fewer_axes import fewer_axes
from edgewise.passes.hoist_slices import hoist_slices
from edgewise.passes.scatter_as_joins import scatter_as_joins

from support import runtimes
from support.detectors import yolo
from support.onnx_models import assert_close, noise, parsed, runtime_outputs
from support.runtimes import inputs_for

SEEDS = st.integers(0, 2**32)


def assert_same(model, graph):
    inputs = inputs_for(model)
    assert_close(ops.interpret(graph, inputs), ops.interpret(model.graph, inputs), atol=1e-4)


def some_block(rng, shape):
    starts = [int(rng.integers(size)) * int(rng.random() < 0.5) for size in shape]
    return starts, [int(rng.integers(1, size - at + 1)) if at else size for size, at in zip(shape, starts, strict=True)]


def random_step(rng, net, x):
    axis = int(rng.integers(x.rank))
    match rng.integers(9):
        case 0:
            return net.apply(ops.Transpose(), x, rng.permutation(x.rank).tolist())
        case 1:
            return net.apply(ops.Reshape(), x, rng.permutation(x.shape).tolist())
        case 2:
            return net.apply(ops.Concat(axis=axis), x, net.input(x.shape), net.apply(ops.Tanh(), x))
        case 3:
            return net.apply(ops.Mul(), x, noise(*(size if rng.random() < 0.5 else 1 for size in x.shape[axis:])))
        case 4:
            return net.apply(ops.Dense(keep_dims=True), x, noise(4, x.shape[-1]) / 4, noise(4))
        case 5:
            return net.apply(ops.Slice(), x, *some_block(rng, x.shape))
        case 6:
            return net.apply(ops.Pad(), x, rng.integers(0, 2, (x.rank, 2)).tolist())
        case 7:
            return net.apply(ops.Sum(keep_dims=True), x, [axis])
    steps = rng.choice([-2, -1, 1, 2], x.rank).tolist()
    return net.apply(ops.StridedSlice(begin_mask=255, end_mask=255), x, [0] * x.rank, [0] * x.rank, steps)


def random_moves(seed, rank):
    rng, net = np.random.default_rng(seed), Builder()
    x = net.input(rng.integers(1, 4, rank).tolist())
    for _ in range(5):
        x = random_step(rng, net, x)
    axis = int(np.argmax(x.shape))
    sizes = [1, x.shape[axis] - 1][: x.shape[axis]]
    return net.model(*net.apply_all(ops.SplitBySizes(), x, sizes, [axis]))


@given(SEEDS, st.integers(2, 5))
def test_hoisting_slices_changes_no_value_and_adds_no_work(seed, rank):
    model = random_moves(seed, rank)
    hoisted = hoist_slices(model.graph)
    assert_same(model, hoisted)
    assert sum(map(ops.macs, hoisted.nodes)) <= sum(map(ops.macs, model.graph.nodes))


@given(SEEDS, st.integers(5, 6))
def test_only_reshapes_and_mixed_broadcasts_keep_many_axes(seed, rank):
    model = random_moves(seed, rank)
    graph = fewer_axes(hoist_slices(model.graph))
    assert_same(model, graph)
    assert {type(n.op) for n in graph.nodes if max(v.rank for v in (*n.operands, *n.outputs)) > 4} <= {
        ops.Reshape,
        ops.Mul,
    }


@given(SEEDS)
def test_an_assignment_to_a_block_becomes_joins(seed):
    rng, net = np.random.default_rng(seed), Builder()
    x = net.input(rng.integers(1, 5, rng.integers(1, 5)).tolist())
    starts, sizes = some_block(rng, x.shape)
    depth = int(rng.integers(1, x.rank + 1))
    places = np.moveaxis(np.indices(sizes[:depth]), 0, -1) + starts[:depth]
    model = net.model(net.apply(ops.Scatter(), x, places, net.input([*sizes[:depth], *x.shape[depth:]])))
    assert_same(model, joined := scatter_as_joins(model.graph))
    assert not any(isinstance(node.op, ops.Scatter) for node in joined.nodes)


def converted(tmp_path, text, run=runtimes.micro, tolerance=1e-4, **constants):
    """The operators of the TFLite file, which must compute what ONNX Runtime does."""
    content = text if isinstance(text, bytes) else parsed(text, **constants).SerializeToString()
    (tmp_path / "net.onnx").write_bytes(content)
    result = edgewise.convert(tmp_path / "net.onnx", tmp_path / "net.tflite")
    (x,), (y,), given = result.inputs, result.outputs, edgewise.load(tmp_path / "net.onnx").graph.inputs[0]
    array = noise(*given.shape)
    (actual,) = run(result.output.read_bytes(), [np.ascontiguousarray(array.transpose(x.axes) if x.axes else array)])
    actual = actual.transpose(np.argsort(y.axes)) if y.axes else actual
    assert_close([actual], runtime_outputs(content, [array]), tolerance, tolerance)
    return edgewise.load(result.output).graph.nodes, result


NUMBERS = {"one": 1, "half": 0.5, "less_half": -0.5, "root": 2**0.5, "tiny": 1e-12}
SCALARS = {name: np.array(number, np.float32) for name, number in NUMBERS.items()}


@pytest.mark.parametrize(
    "spelling",
    [
        "s = Sqrt(v) y = Div(x, s)",
        "s = Sqrt(v) r = Reciprocal(s) y = Mul(x, r)",
        "s = Pow(v, half) y = Div(x, s)",
        "r = Pow(v, less_half) y = Mul(r, x)",
        "s = Sqrt(v) c = Clip(s, tiny) size = Shape(x) e = Expand(c, size) y = Div(x, e)",
    ],
)
def test_each_spelling_of_a_norm_becomes_rsqrt(tmp_path, spelling):
    text = f"g (float[1, 4, 6] x) => (float[1, 4, 6] y) {{ q = Mul(x, x) v = ReduceMean <axes = [2]> (q) {spelling} }}"
    kinds = {node.kind for node in converted(tmp_path, text, **SCALARS)[0]}
    assert "RSQRT" in kinds and kinds.isdisjoint({"DIV", "SQRT", "POW", "BROADCAST_TO"})


def test_gelu_spelled_with_erf_is_gelu_and_a_lone_erf_is_approximated_aloud(tmp_path):
    gelu = """g (float[1, 64] x) => (float[1, 64] y) {
        s = Div(x, root) e = Erf(s) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)
    }"""
    nodes, result = converted(tmp_path, gelu, runtimes.litert, **SCALARS)
    assert [node.kind for node in nodes] == ["GELU"] and not result.warnings
    _, result = converted(tmp_path, "g (float[1, 64] x) => (float[1, 64] y) { y = Erf(x) }", tolerance=4e-4)
    assert "1 Erf became tanh" in result.warnings[0]


def test_a_detectors_head_has_one_transpose_at_its_very_end(tmp_path):
    kinds = [node.kind for node in converted(tmp_path, yolo(), tolerance=1e-3)[0]]
    assert kinds.count("TRANSPOSE") == 1 and kinds[-1] == "TRANSPOSE"


def test_attention_and_a_channel_shuffle_have_four_axes(tmp_path):
    attention = """g (float[1, 5, 8] x) => (float[1, 2, 5, 4] y) {
        all = MatMul(x, w) cut = Reshape(all, heads) moved = Transpose <perm = [2, 0, 3, 1, 4]> (cut)
        q = Gather(moved, i0) k = Gather(moved, i1) v = Gather(moved, i2) t = Transpose <perm = [0, 1, 3, 2]> (k)
        s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)
    }"""
    places = {f"i{i}": np.array(i) for i in range(3)}
    nodes, _ = converted(tmp_path, attention, w=noise(8, 24), heads=np.array([1, 5, 3, 2, 4]), **places)
    assert [node.kind for node in nodes].count("FULLY_CONNECTED") == 3
    shuffle = """g (float[1, 6, 4, 5] x) => (float[1, 6, 4, 5] y) {
        a = Conv(x, w) b = Reshape(a, groups) c = Transpose <perm = [0, 2, 1, 3, 4]> (b)
        d = Reshape(c, back) y = Conv(d, w)
    }"""
    more, _ = converted(
        tmp_path, shuffle, w=noise(6, 6, 1, 1), groups=np.array([1, 2, 3, 4, 5]), back=np.array([1, 6, 4, 5])
    )
    assert [node.kind for node in more].count("TRANSPOSE") == 1
    assert max(node.output.rank for node in (*nodes, *more)) == 4


@pytest.mark.parametrize("groups", [1, 2])
def test_layers_over_volumes_become_layers_over_images(tmp_path, groups):
    text = f"""g (float[1, 4, 5, 6, 7] x) => (float[1, 2, 1, 2, 2] y) {{
        a = Conv <pads = [1, 1, 1, 1, 1, 1], group = {groups}> (x, w) r = Relu(a)
        m = MaxPool <kernel_shape = [3, 3, 3], strides = [2, 2, 2], pads = [1, 1, 1, 1, 1, 1]> (r)
        t = Conv(m, over_time) y = AveragePool <kernel_shape = [2, 2, 2], strides = [1, 1, 2]> (t)
    }}"""
    nodes, _ = converted(tmp_path, text, w=noise(6, 4 // groups, 3, 3, 3) / 4, over_time=noise(2, 6, 2, 1, 1))
    kinds = [node.kind for node in nodes if node.kind != "RESHAPE"]
    assert kinds.count("CONV_2D") == 2 and {"PADV2", "TRANSPOSE", "GATHER", "ADD"}.isdisjoint(kinds)
    assert all(node.output.rank <= 4 for node in nodes if node.kind != "RESHAPE")
