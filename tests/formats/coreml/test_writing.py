from dataclasses import replace

import numpy as np
import pytest
from formats.coreml import operations
from formats.coreml.building import (
    assert_close,
    converted,
    ct,
    decoded,
    mb,
    network,
    noise,
    quantized,
    read,
    require_native_parts,
    run,
    write_folder,
)

from edgewise import ops
from edgewise.errors import ModelError, UnsupportedError
from edgewise.formats import coreml
from edgewise.graph import Node, Value

X, W, BIAS = noise(2, 16), noise(16, 16), noise(16)


def dense_layers(bits=32):
    builder = network({"x": X.shape})
    builder.add_inner_product("first", W, BIAS, 16, 16, True, "x", "hidden")
    builder.add_activation("relu", "RELU", "hidden", "positive")
    builder.add_inner_product("second", W, None, 16, 16, False, "positive", "y")
    builder.spec.description.metadata.license = "MIT"
    return builder.spec if bits == 32 else quantized(builder.spec, bits)


def with_constant(model, old, data):
    return model.with_graph(model.graph.substituted({old: Value.constant(data)}))


def reloaded(model, tmp_path):
    """As coremltools reads it, and as edgewise does."""
    from coremltools.converters.mil.frontend.milproto.load import load

    path = write_folder(tmp_path / "new.mlpackage", coreml.encode_package(model))
    require_native_parts()
    theirs = ct.models.MLModel(str(path), skip_model_load=True)
    spec = theirs.get_spec()
    loaded = load(spec, spec.specificationVersion, theirs.weights_dir) if coreml.needs_package(model) else spec
    return loaded, coreml.read_package(path)


@pytest.mark.parametrize(("bits", "scale", "stored"), [(32, 2, "<f4"), (16, 2, "<f2"), (16, 1e6, "<f4"), (4, 2, "<f4")])
def test_changed_weights_keep_their_storage_or_widen(tmp_path, bits, scale, stored):
    spec = dense_layers(bits)
    model = decoded(spec)
    (tmp_path / "new.mlmodel").write_bytes(
        coreml.encode(with_constant(model, model.graph.nodes[0].inputs[1], W * scale))
    )
    written = ct.utils.load_spec(str(tmp_path / "new.mlmodel"))
    first = written.neuralNetwork.layers[0].innerProduct
    elements = np.frombuffer(first.weights.float16Value, "<f2") if stored == "<f2" else first.weights.floatValue
    np.testing.assert_array_equal(elements, (W * scale).astype(stored).ravel())
    assert bool(first.bias.floatValue) == (stored == "<f4")
    assert list(written.neuralNetwork.layers[1:]) == list(spec.neuralNetwork.layers[1:])
    assert written.description == spec.description


def test_a_layer_can_be_removed(tmp_path):
    model = decoded(dense_layers())
    first, relu, second = model.graph.nodes
    edited = model.with_graph(model.graph.with_nodes([first, second.reading({relu.output: first.output})]))
    spec, again = reloaded(edited, tmp_path)
    assert [each.name for each in spec.neuralNetwork.layers] == ["first", "second"]
    assert_close(run(again, X), (X @ W.T + BIAS) @ W.T)


def test_what_core_ml_has_no_words_for_is_refused():
    model = decoded(dense_layers())
    first, relu, second = model.graph.nodes
    for stranger, name in [(Node(ops.Tanh(), relu.inputs, relu.outputs), "Tanh"), (replace(relu, op=ops.Tanh()), "1")]:
        with pytest.raises(UnsupportedError, match=f"{name}.* did not come from Core ML"):
            coreml.encode(model.with_graph(model.graph.with_nodes([first, stranger, second])))
    with pytest.raises(UnsupportedError, match="same type and shape"):
        coreml.encode(with_constant(model, first.inputs[1], W[:8]))
    with pytest.raises(UnsupportedError, match="inputs or outputs"):
        coreml.encode(model.with_graph(replace(model.graph, outputs=[relu.output])))
    net = ops.Builder()
    with pytest.raises(UnsupportedError, match="Relu did not come from Core ML"):
        coreml.encode(net.model(net.apply(ops.Relu(), net.input((1,)))))


def twice(weights, dtype=np.float32):
    def build(x):
        shared, bias = weights(), BIAS.astype(dtype)
        return mb.linear(x=mb.linear(x=x, weight=shared, bias=bias), weight=shared, bias=bias)

    return build


def palettised():
    indices = (np.arange(256) % 7).astype(np.uint8).reshape(16, 16)
    table = mb.constexpr_blockwise_shift_scale(
        data=np.int8(range(-128, 128)).reshape(1, 1, -1, 1), scale=noise(1, 1, 1, 1)
    )
    return mb.constexpr_lut_to_dense(indices=indices, lut=table)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_changed_constant_takes_the_old_ones_place(tmp_path, dtype):
    model = read(converted(twice(lambda: mb.const(val=W.astype(dtype), name="w"), dtype), [X.astype(dtype)], "iOS16"))
    theirs, again = reloaded(with_constant(model, model.graph.nodes[0].inputs[1], W / 3), tmp_path)
    for each in theirs.functions["main"].find_ops(op_type="linear"):
        assert (each.weight.name, each.weight.val.dtype) == ("w", dtype)
        np.testing.assert_array_equal(each.weight.val, (W / 3).astype(dtype))
        np.testing.assert_array_equal(each.bias.val, BIAS.astype(dtype))
    assert (again.source.side_bytes, again.parameter_bytes) == (model.source.side_bytes, model.parameter_bytes)


def test_a_constant_that_outgrows_float16_is_refused():
    model = read(converted(twice(lambda: np.float16(W), np.float16), [np.float16(X)], "iOS16"))
    with pytest.raises(UnsupportedError, match="overflows float16"):
        coreml.encode_package(with_constant(model, model.graph.nodes[0].inputs[1], W * 1e6))


def test_a_constant_that_contradicts_its_declared_type_is_not_rewritten():
    spec = converted(lambda x: mb.add(x=x, y=np.float32([1.5])), [X]).get_spec()
    constant = spec.mlProgram.functions["main"].block_specializations["CoreML8"].operations[0]
    constant.outputs[0].type.tensorType.dataType = ct.proto.MIL_pb2.INT32
    model = decoded(spec)
    with pytest.raises(ModelError, match="type that it declares"):
        coreml.encode_package(with_constant(model, model.graph.nodes[0].inputs[1], np.float32([2.5])))


def test_one_reader_of_a_shared_constant_can_have_its_own(tmp_path):
    model = read(converted(twice(palettised), [X]))
    first, second = model.graph.nodes
    edited = model.graph.with_nodes([first.reading({first.inputs[1]: Value.constant(W)}), second])
    theirs, again = reloaded(model.with_graph(edited), tmp_path)
    sources = [each.weight.op.op_type for each in theirs.functions["main"].find_ops(op_type="linear")]
    assert sources == ["const", "constexpr_lut_to_dense"]
    assert_close(run(again, X), (X @ W.T + BIAS) @ second.inputs[1].data.T + BIAS, 1e-3)


def test_a_compressed_constant_that_changed_leaves_nothing_behind(tmp_path):
    model = read(converted(twice(palettised), [X]))
    theirs, again = reloaded(with_constant(model, model.graph.nodes[0].inputs[1], W), tmp_path)
    assert {each.op_type for each in theirs.functions["main"].operations} == {"const", "linear"}
    assert_close(run(again, X), (X @ W.T + BIAS) @ W.T + BIAS)


@pytest.mark.parametrize("target", operations.BOTH)
def test_a_constant_within_a_branch_is_written(tmp_path, target):
    x = operations.MATRIX + 1
    model = read(converted(operations.branch, [x], target))
    (choice,) = (node for node in model.graph.nodes if node.subgraphs)
    taken, other = choice.subgraphs
    (old,) = (value for value in taken.values() if value.is_constant)
    taken = taken.substituted({old: Value.constant(np.full(old.shape, 7, np.float32))})
    nodes = [replace(node, subgraphs=(taken, other)) if node is choice else node for node in model.graph.nodes]
    assert_close(run(reloaded(model.with_graph(model.graph.with_nodes(nodes)), tmp_path)[1], x), x + 7)


@pytest.mark.parametrize("target", operations.BOTH)
def test_a_loop_is_written_back_as_it_was(target):
    model = read(converted(operations.doubling, [np.float32([1]), np.float32([20])], target))
    assert coreml.encode_package(model)["Data/com.apple.CoreML/model.mlmodel"] == model.source.content


def test_a_program_needs_a_package_and_keeps_its_other_files(tmp_path):
    files = coreml.encode_package(read(converted(twice(lambda: W), [X]))) | {"Data/notes/empty": b"", "README": b"hi"}
    model = coreml.read_package(write_folder(tmp_path, files))
    assert coreml.needs_package(model)
    assert not coreml.needs_package(decoded(dense_layers()))
    assert coreml.encode_package(model) == files
    with pytest.raises(UnsupportedError, match=r"\.mlpackage"):
        coreml.encode(model)
