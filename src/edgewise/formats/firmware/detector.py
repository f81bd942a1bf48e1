"""A detector's head in the terms of the C that decodes it: offsets and strides within flat outputs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgewise.formats.usage import Channels, Head
from edgewise.graph import Array, Value


class Field(NamedTuple):
    output: int
    offset: int
    cell_step: int
    box_step: int
    element_step: int


@dataclass(frozen=True)
class Decoder:
    head: Head
    outputs: Sequence[Value]

    def field(self, channels: Channels) -> Field:
        position = [value.name for value in self.outputs].index(channels.output)
        shape = self.outputs[position].shape
        inner = math.prod(shape[channels.axis + 1 :])
        return Field(
            position, channels.first * inner, shape[channels.axis] if inner == 1 else 1, channels.step * inner, inner
        )

    @property
    def sizes(self) -> Array:
        """The anchors or prior boxes of all levels."""
        return np.array([number for level in self.head.levels for row in level.sizes for number in row], np.float32)

    @property
    def size_starts(self) -> list[int]:
        return [*itertools.accumulate((sum(map(len, level.sizes)) for level in self.head.levels), initial=0)]
