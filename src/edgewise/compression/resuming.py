"""The checkpoint of `compress`: the float network as a TFLite file, and how far the search has got."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgewise import formats
from edgewise.compression.network import Network
from edgewise.compression.search import SearchState
from edgewise.errors import InputError, ModelError
from edgewise.graph import Model
from edgewise.training import checkpoints

_EVERY = 10
"""Seconds."""


@dataclass
class Reading:
    """How the samples were read, which must be repeated for the same ones to be held out."""

    tried: int
    augmentation: list[str]


@dataclass
class _Saved:
    state: SearchState
    reading: Reading
    int4: list[str]


class Checkpoint:
    def __init__(self, path: Path, run: Mapping[str, Any]) -> None:
        """`run` names what must be the same for it to apply."""
        self.path, self._run, self._saved_at = path, run, time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._saved_at + _EVERY

    def save(self, network: Network, state: SearchState, reading: Reading) -> None:
        if all(np.isfinite(x.array).all() for node in network.layers.values() for x in node.operands[1:]):
            content = np.frombuffer(formats.encode(Model((network.graph,))), np.uint8)
            checkpoints.save(
                self.path, {"network": content}, self._run, asdict(_Saved(state, reading, sorted(network.int4)))
            )
        self._saved_at = time.monotonic()

    def load(self) -> tuple[Network, SearchState, Reading]:
        with checkpoints.opened(self.path, self._run) as (tensor, progress):
            content = tensor("network").tobytes()
        try:
            saved = msgspec.convert(progress, _Saved)
            return Network(formats.decode(content).graph, frozenset(saved.int4)), saved.state, saved.reading
        except (msgspec.ValidationError, ModelError) as error:
            raise InputError(f"{self.path}: this checkpoint is damaged ({error}); delete it") from None
