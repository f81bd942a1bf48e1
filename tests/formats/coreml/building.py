"""Core ML models, made by coremltools."""

import logging
import os
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from edgewise import ops
from edgewise.formats import coreml

os.environ.setdefault("TQDM_DISABLE", "1")
logging.getLogger("coremltools").setLevel(logging.ERROR)
ct = pytest.importorskip("coremltools")
mb, types = ct.converters.mil.Builder, ct.converters.mil.mil.types


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*items):
    return np.array(items, np.int32)


def network(inputs, outputs=("y",), *, rank5=False, **options):
    """A builder. `inputs` gives each name a shape, and `outputs` may."""
    from coremltools.models import datatypes, neural_network

    def features(named):
        shapes = named if isinstance(named, dict) else dict.fromkeys(named)
        return [(name, shape and datatypes.Array(*shape)) for name, shape in shapes.items()]

    return neural_network.NeuralNetworkBuilder(
        features(inputs), features(outputs), disable_rank5_shape_mapping=not rank5, **options
    )


def quantized(spec, bits, palettise=False):
    from coremltools.models.neural_network import quantization_utils

    mode = "_lookup_table_quantization_linear" if palettise else "_linear_quantization"
    return quantization_utils._quantize_spec_weights(spec, bits, mode)


def decoded(spec):
    return coreml.decode(spec.SerializeToString())


def program(function, specs, target="iOS18"):
    """`function` takes one variable for each array or specification."""
    from coremltools.converters.mil import mil

    def placeholder(spec):
        if isinstance(spec, np.ndarray):
            return mb.placeholder(spec.shape, types.numpy_type_to_builtin_type(spec.dtype))
        return spec

    placeholders = {f"x{i}": placeholder(spec) for i, spec in enumerate(specs)}
    with mil.Function(placeholders, opset_version=ct.target[target]) as main:
        results = function(*main.inputs.values())
        main.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
    whole = mil.Program()
    whole.add_function("main", main)
    return whole


def require_native_parts():
    pytest.importorskip("coremltools.libmilstoragepython", reason="coremltools has no wheel here", exc_type=ImportError)


def converted(function, specs, target="iOS18", **options):
    """With no rewriting, so that the file holds the very operations that were asked for."""
    if target != "iOS14":
        require_native_parts()
        options = {"compute_precision": ct.precision.FLOAT32, "skip_model_load": True} | options
    with warnings.catch_warnings(action="ignore"), mock.patch("gc.collect"):  # which takes most of its time
        return ct.convert(
            program(function, specs, target),
            minimum_deployment_target=ct.target[target],
            **{"pass_pipeline": ct.PassPipeline.EMPTY} | options,
        )


def read(mlmodel):
    return coreml.read_package(Path(mlmodel.package_path)) if mlmodel.is_package else decoded(mlmodel.get_spec())


def run(model, *arrays):
    inputs = model.graph.inputs
    return ops.interpret(model.graph, [a.astype(v.dtype.numpy) for a, v in zip(arrays, inputs, strict=True)])


def assert_close(actual, expected, tolerance=2e-5):
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == np.shape(wanted)
        assert np.isfinite(got).all()
        np.testing.assert_allclose(got.astype(float), np.asarray(wanted, float), rtol=tolerance, atol=tolerance)


def write_folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path
