"""The formats' own runtimes, as oracles."""

import os
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgewise import data

REFERENCE_MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"


def reference_files(pattern):
    """A parameter for each of the larger collection's files, where it lies beside the checkout."""
    paths = sorted(REFERENCE_MODELS.glob(pattern))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="no reference models beside the checkout"))
    return [pytest.param(path, id=path.name) for path in paths] or [absent]


def _micro():
    return pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="tflite-micro is not installed")


def micro(content, inputs, outputs=1, arena=2**24):
    interpreter = _micro().Interpreter.from_bytes(content, arena_size=arena)
    for index, array in enumerate(inputs):
        interpreter.set_input(array, index)
    interpreter.invoke()
    return [interpreter.get_output(i) for i in range(outputs)]


def micro_accepts(content, arena=2**24, *, invoke=False):
    """In a child process, since the runtime may abort."""
    runtime = _micro()
    if (child := os.fork()) == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)
            if invoke:
                interpreter.invoke()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def litert(content, inputs):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def packed(table):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def inputs_for(model, seed=0):
    arrays = [data.random_array(value.type, (seed, i)) for i, value in enumerate(model.graph.inputs)]
    return [np.asarray(array * 8, array.dtype) if array.dtype.kind == "f" else array for array in arrays]


def assert_agree(actual, expected):
    """Integers exactly; floats to within the rounding of a long sum."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            scale = max(np.abs(theirs).max(initial=0), 1)
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-5 * scale, equal_nan=False)
        else:
            np.testing.assert_array_equal(ours, theirs)
