"""The quicker builder against the library's own."""

from unittest import mock

import flatbuffers
import pytest

from edgewise import formats
from edgewise.formats.tflite import writer

from support.cases import ALL_CASES, build


@pytest.mark.parametrize("first_size", [1, 2**16])
def test_it_writes_the_same_bytes(first_size):
    def encoded(model, kind):
        with mock.patch.object(writer, "Packer", lambda _: kind(first_size)) as stand_in:
            stand_in.MAX_BUFFER_SIZE = kind.MAX_BUFFER_SIZE
            return formats.encode(model)

    for name in list(ALL_CASES)[:: 3 + first_size % 2]:
        model = build(name, 0)
        assert encoded(model, writer.Packer) == encoded(model, flatbuffers.Builder)
