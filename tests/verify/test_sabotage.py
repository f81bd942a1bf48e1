"""Each kind of rewrite is broken in turn. The verifier must refuse it, and nothing may be written."""

import re
from dataclasses import replace

import numpy as np
import pytest

import edgewise
from edgewise import Builder, Quantization, formats, ops
from edgewise.conversion import writer
from edgewise.errors import ProofError
from edgewise.offload import search
from edgewise.partitioning import sequential
from edgewise.quantization import search as remedies
from edgewise.repairs import loading
from edgewise.tiling import regions

from support.cases import Maker
from support.effort import short_search  # noqa: F401
from support.gated import squeeze_and_excite


def negated(graph):
    """With the weights of its first layer negated."""
    weights = next(node for node in graph.nodes if isinstance(node.op, ops.Weighted)).operands[1]
    return graph.substituted({weights: replace(weights, data=-weights.array)})


def sabotage(monkeypatch, module, name, damage=negated):
    sound = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **more: damage(sound(*args, **more)))


def assert_refused(folder, job, *args, match="nothing was written", **options):
    before = set(folder.rglob("*"))
    with pytest.raises(ProofError, match=match):
        job(*args, **options)
    assert set(folder.rglob("*")) == before


def layers(dtype, depth=2):
    m = Maker(3, dtype)
    x = m.input((1, 12, 12, 4), Quantization.of(1 / 64, 128) if dtype == "uint8" else None)
    for _ in range(depth):
        x = m.layer(ops.Conv(), x, (4, 3, 3, 4))
    return m.net.model(x)


def test_an_exact_rewrite(demo_file, monkeypatch):
    sabotage(monkeypatch, regions, "cut_into_strips")
    assert_refused(
        demo_file.parent, edgewise.fit, demo_file, "rp2350", demo_file.with_name("out.tflite"), smallest=True
    )


def test_a_rounding_repair(tmp_path, monkeypatch):
    model, output = layers("uint8"), tmp_path / "out.tflite"
    assert edgewise.fit(model, "rp2350", tmp_path / "sound.tflite").fidelity == "rounding"
    sabotage(monkeypatch, loading, "to_signed")
    assert_refused(tmp_path, edgewise.fit, model, "rp2350", output)
    assert_refused(tmp_path, edgewise.fit, model, "rp2350", output, tolerance="1000%", match="at operator 1 ")


def test_a_repair_that_is_only_a_little_wrong(tmp_path, monkeypatch):
    """The outputs stay within their tolerance, so only the check of each layer can tell."""
    m, bytes_ = Maker(0, "uint8"), Quantization.of(1 / 64, 128)
    model = m.net.model(
        m.net.apply(
            ops.Conv(), m.input((1, 12, 12, 4), bytes_), m.weights((4, 3, 3, 4), dtype="uint8"), quantization=bytes_
        )
    )

    def stretched(graph):
        weights = graph.nodes[1].operands[1]
        return graph.substituted({weights: replace(weights, data=np.round(weights.array * 0.8).astype(np.int8))})

    sabotage(monkeypatch, loading, "to_signed", stretched)
    assert_refused(tmp_path, edgewise.fit, model, "rp2350", tmp_path / "out.tflite", match="at operator 1 ")


def test_a_repair_of_the_placement(tmp_path, monkeypatch):
    model = squeeze_and_excite()
    assert edgewise.fit(model, "ane-a12", tmp_path / "sound.tflite").placement.repairs
    sabotage(monkeypatch, search, "patched")
    assert_refused(tmp_path, edgewise.fit, model, "ane-a12", tmp_path / "out.tflite")


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_a_conversion(tmp_path, monkeypatch, dtype):
    edgewise.convert(layers(dtype), tmp_path / "sound.onnx")
    sabotage(monkeypatch, writer, "simplify")
    assert_refused(tmp_path, edgewise.convert, layers(dtype), tmp_path / "out.onnx")
    assert_refused(tmp_path, edgewise.convert, tmp_path / "sound.onnx", tmp_path / "out.tflite")
    assert_refused(tmp_path, edgewise.fit, tmp_path / "sound.onnx", "rp2350", tmp_path / "out.tflite")


def test_a_conversion_of_a_model_that_gives_only_a_class_number(tmp_path, monkeypatch):
    m = Maker(0, "float32")
    model = m.net.model(
        m.net.apply(ops.ArgMax(), m.net.layer(ops.Dense(), m.input((1, 64)), m.rng.normal(size=(9, 64))), [1])
    )
    edgewise.convert(model, tmp_path / "sound.onnx")
    sabotage(monkeypatch, writer, "simplify")
    assert_refused(tmp_path, edgewise.convert, model, tmp_path / "out.onnx")


def test_the_writing_of_a_quantized_model(tmp_path, monkeypatch):
    data = np.random.default_rng(0).normal(size=(8, 12, 12, 4)).astype(np.float32)
    sabotage(monkeypatch, writer, "legalize_graph")
    assert_refused(tmp_path, edgewise.quantize, layers("float32"), data, tmp_path / "out.tflite")


def test_a_split(tmp_path, monkeypatch):
    sabotage(monkeypatch, sequential, "cut_into_segments", lambda graphs: [graphs[0], negated(graphs[1])])
    assert_refused(tmp_path, edgewise.split, layers("int8"), "rp2350", 2, tmp_path / "parts")


def test_saving(tmp_path, monkeypatch):
    sabotage(monkeypatch, formats, "_writable", lambda model: model.with_graph(negated(model.graph)))
    assert_refused(tmp_path, edgewise.save, layers("int8"), tmp_path / "out.tflite")


def test_drift_is_refused_with_a_remedy_that_works(tmp_path):
    model, output = layers("int8", depth=8), tmp_path / "out.onnx"
    with pytest.raises(
        ProofError, match=r"and the limit is 0.01%, so nothing was written; .* --tolerance \d+%"
    ) as refusal:
        edgewise.convert(model, output, tolerance="0.01%")
    assert not output.exists()
    assert edgewise.convert(model, output, tolerance=re.search(r"--tolerance (\S+)", str(refusal.value))[1]).agreement


def test_onnx_gets_the_integers_of_a_reshape_that_declares_another_scale(tmp_path):
    """A kernel that does not rescale copies the stored integers. Some published models depend on that."""
    net = Builder()
    x = net.input((1, 2, 8), "int8", Quantization.of(0.2, 0))
    model = net.model(net.apply(ops.Reshape(), x, [1, 16], quantization=Quantization.of(0.1, -44)))
    (output,) = edgewise.convert(model, tmp_path / "out.onnx", tolerance=0).agreement
    assert output.error == 0


def test_a_remedy_that_changes_the_function_is_not_kept(tmp_path, monkeypatch):
    """Remedies are judged against the source, and not against their own float form."""
    data, output = np.random.default_rng(0).normal(size=(24, 12, 12, 4)).astype(np.float32), tmp_path / "out.tflite"
    sabotage(monkeypatch, remedies, "equalized", lambda found: (negated(found[0]), 1))
    result = edgewise.quantize(layers("float32"), data, output, max_error="0.01%", remedies=["equalize"])
    assert not result.steps
    assert result.quality.error < 0.1
