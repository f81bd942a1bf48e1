"""The quick unpacker gives what the schema's generated code does."""

import contextlib
import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from edgewise import formats
from edgewise.errors import ModelError
from edgewise.formats.tflite.unpacking import unpack

from support import tables
from support.cases import ALL_CASES, build
from support.networks import random_network
from support.runtimes import packed, reference_files, unpacked


def plain(item):
    if isinstance(item, np.ndarray):
        return item.dtype.str, item.tobytes()
    if isinstance(item, list):
        return [*map(plain, item)]
    return {name: plain(each) for name, each in vars(item).items()} if hasattr(item, "Pack") else repr(item)


def assert_same(content):
    assert plain(unpack(content)) == plain(unpacked(content))


def test_every_operator():
    for name in {name.rpartition("-")[0]: name for name in ALL_CASES}.values():
        assert_same(formats.encode(build(name, 0)))


def test_unusual_fields():
    table = tables.branching_model()
    table.subgraphs[1].debugMetadataIndex = table.subgraphs[0].operators[1].debugMetadataIndex = 3
    table.subgraphs[0].tensors[5].variantTensors = [schema.VariantSubTypeT([2], 1, True)]
    assert_same(packed(table))


@pytest.mark.parametrize("path", reference_files("[bd][nt]*.tflite"))
def test_real_files(path):
    assert_same(path.read_bytes())


def test_a_damaged_file_is_refused_or_read_alike():
    rng, content, compared = random.Random(0), formats.encode(random_network(3)), 0
    for _ in range(100):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.choice([0, 1, 4, 255])
        with contextlib.suppress(ModelError):
            ours, theirs = unpack(bytes(damaged)), unpacked(bytes(damaged))
            assert plain(ours.subgraphs) == plain(theirs.subgraphs)
            compared += 1
    assert compared > 50
