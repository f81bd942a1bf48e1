import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgewise import Builder, formats, ops
from edgewise.errors import UnsupportedError

from support import tables
from support.runtimes import assert_agree, litert, packed, reference_files, unpacked


def meaning(content):
    """Everything in a file, with buffers and operator codes in place of their numbers."""
    model = unpacked(content)

    def plain(item, key=None):
        if key == "buffer":
            data = model.buffers[item].data
            return b"" if data is None else data.tobytes()
        if key == "opcodeIndex":
            return plain(model.operatorCodes[item])
        if key == "metadataBuffer":
            return item is not None and [plain(index, "buffer") for index in item]
        if hasattr(item, "Pack"):
            return {k: plain(v, k) for k, v in vars(item).items() if k not in ("buffers", "operatorCodes")}
        if isinstance(item, np.ndarray):
            return item.tobytes() or None
        return [*map(plain, item)] or None if isinstance(item, list) else item

    attached = zipfile.is_zipfile(io.BytesIO(content)) and zipfile.ZipFile(io.BytesIO(content))
    return plain(model), attached and [
        (i.filename, i.date_time, i.compress_type, attached.read(i)) for i in attached.infolist()
    ]


def assert_survives(content):
    written = formats.encode(formats.decode(content))
    assert meaning(written) == meaning(content)
    assert formats.encode(formats.decode(written)) == written
    start = np.frombuffer(written, np.uint8).ctypes.data
    assert all((b.data.ctypes.data - start) % 16 == 0 for b in unpacked(written).buffers if b.data is not None)
    return written


@pytest.mark.parametrize("path", reference_files("*.tflite"))
def test_real_files_survive(path):
    assert_survives(path.read_bytes())


def test_subgraphs_signatures_metadata_and_labels_survive():
    content = tables.with_labels(tables.branching_model())
    model = formats.decode(content)
    assert [graph.name for graph in model.graph.nodes[0].subgraphs] == ["then", "else"]
    assert model.input_aliases == {"features": 1, "use_tanh": 0}
    written = assert_survives(content)
    (entry,) = zipfile.ZipFile(io.BytesIO(written)).infolist()
    assert int.from_bytes(written[written.rindex(b"PK\x01\x02") + 42 :][:4], "little") == entry.header_offset
    for flag in (True, False):
        inputs = [np.array([flag]), np.linspace(-1, 1, 40, dtype=np.float32)[None]]
        assert_agree(litert(written, inputs), litert(content, inputs))


def test_unknown_operators_and_state_survive():
    content = packed(tables.custom_model())
    node = formats.decode(content).graph.nodes[0]
    assert (node.kind, node.op.is_defined, node.inputs[1], node.inputs[2].is_state) == ("Mystery", False, None, True)
    assert_survives(content)


def test_a_custom_operator_is_not_taken_for_the_builtin_of_its_name():
    assert not formats.decode(packed(tables.custom_model("RELU"))).graph.nodes[0].op.is_defined


def test_an_old_schemas_operator_codes_are_read():
    table = tables.custom_model()
    table.operatorCodes[1].builtinCode = 0
    assert formats.decode(packed(table)).graph.nodes[1].op == ops.Relu()


def test_weights_outside_the_flatbuffer_are_brought_in():
    table = tables.branching_model()
    weights, table.buffers[1] = table.buffers[1].data, schema.BufferT(offset=4096, size=160)
    content = packed(table).ljust(4096, b"\0") + weights.tobytes()
    assert meaning(formats.encode(formats.decode(content))) == meaning(packed(tables.branching_model()))


def test_options_that_the_schema_does_not_know_are_not_dropped_silently():
    table = tables.branching_model()
    table.subgraphs[0].operators[1].builtinOptionsType = 250
    with pytest.raises(UnsupportedError, match=r"operator 1 \(ADD\): its options are newer"):
        formats.encode(formats.decode(packed(table)))


def test_shared_weights_are_written_and_counted_once():
    net, weights = Builder(), np.ones((50, 50), np.float32)
    model = net.model(net.apply(ops.Dense(), net.apply(ops.Dense(), net.input((1, 50)), weights), weights))
    content = formats.encode(model)
    assert formats.decode(content).parameter_bytes == weights.nbytes < len(content) < 2 * weights.nbytes


def test_a_plan_is_stored_for_every_subgraph_and_goes_with_a_rewrite():
    model = formats.decode(packed(tables.branching_model()))
    planned = formats.decode(
        formats.encode(model.with_plan({model.graph.inputs[1]: 32, model.graphs[2].outputs[0]: 0}))
    )
    table = unpacked(planned.source.content)
    assert table.metadata[1].name == b"OfflineMemoryAllocation"
    assert table.buffers[table.metadata[1].buffer].data.view(np.int32)[2:].tolist() == [10, -1, 32, *[-1] * 7, 0]
    assert len(unpacked(formats.encode(planned.with_graph(planned.graph))).metadata) == 1
