"""The node tests of the `onnx` package, for every operator that edgewise claims."""

import re
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import edgewise
from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.onnx import decode, operator_names

from support.onnx_models import assert_close

FAMILIES = operator_names()
CLAIMED = {name for names in FAMILIES.values() for name in names}
EXCLUSIONS = tomllib.loads(Path(__file__).with_name("exclusions.toml").read_text())["exclusion"]
TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}


def kinds(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        yield from (kind for each in node.attribute if each.HasField("g") for kind in kinds(each.g))


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if set(kinds(case.model.graph)) <= CLAIMED]


@pytest.fixture(scope="module")
def included(cases):
    return [case for case in cases if not any(re.search(each["cases"], case.name) for each in EXCLUSIONS)]


def as_array(item):
    array = numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)
    containers = {"int4": np.int8, "uint4": np.uint8}
    return array.astype(containers.get(array.dtype.name, array.dtype))


def interpreted(model, arrays):
    return ops.interpret(model.graph, arrays)


def compiled(model, arrays):
    return edgewise.compile(model, threads=1).run(arrays)


def check(case, run=interpreted, *, binds=False):
    """With `binds`, every input but the first is a constant, as exporters write weights and shapes."""
    for inputs, outputs in case.data_sets:
        proto, arrays = onnx.ModelProto(), list(map(as_array, inputs))
        proto.CopyFrom(case.model)
        proto.opset_import[0].version = max(proto.opset_import[0].version, 7)  # `Not` has not changed since opset 1
        for info, item in list(zip(proto.graph.input, inputs, strict=True))[1:] if binds else ():
            tensor = item if isinstance(item, onnx.TensorProto) else numpy_helper.from_array(np.asarray(item))
            proto.graph.initializer.append(tensor)
            proto.graph.initializer[-1].name = info.name
        model, expected = decode(proto.SerializeToString()), list(map(as_array, outputs))
        assert_close(run(model, arrays[:1] if binds else arrays), expected, **TOLERANCES)
        for value, array in zip(model.graph.outputs, expected, strict=True):
            assert value.type.is_open or (value.dtype.numpy, value.shape) == (array.dtype, array.shape)


def failures(cases, **options):
    failed = {}
    for case in cases:
        try:
            check(case, **options)
        except Exception as error:
            failed[case.name] = repr(error)
    return failed


def of_one_operator(cases, names):
    return [case for case in cases if len(case.model.graph.node) == 1 and next(kinds(case.model.graph)) in names]


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "Fused"])
def test_operators(included, family):
    chosen = of_one_operator(included, FAMILIES[family])
    assert chosen
    assert not failures(chosen)
    assert not failures([case for case in chosen if len(case.model.graph.input) > 1], binds=True)


def test_expanded_functions(included):
    chosen = [case for case in included if len(case.model.graph.node) > 1]
    assert chosen
    assert not failures(chosen)


def test_the_engine_on_a_case_of_each_family(included):
    chosen = [case for names in FAMILIES.values() for case in of_one_operator(included, names)[-1:]]
    assert not failures(chosen, run=compiled, binds=True)


def test_every_standard_operator_has_a_case(included):
    tested = {kind for case in included for kind in kinds(case.model.graph)}
    assert not {name for name in CLAIMED - tested if onnx.defs.has(name)}


@pytest.mark.parametrize("exclusion", EXCLUSIONS, ids=lambda each: each["cases"])
def test_an_exclusion_still_holds(cases, exclusion):
    matched = [case for case in cases if re.search(exclusion["cases"], case.name)]
    assert matched
    for case in matched:
        with pytest.raises(UnsupportedError if exclusion["refused"] else AssertionError):
            check(case)
            print(case.name, "passes")
