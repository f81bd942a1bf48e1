"""A front end in the terms of its C: the tables, and the memory that it takes."""

import functools
from dataclasses import dataclass

import numpy as np

from edgewise.data import micro_features, spectrograms
from edgewise.data.fourier import Stage, fourier_plan
from edgewise.data.front_ends import FrontEnd
from edgewise.errors import UnsupportedError
from edgewise.formats.front_end import front_end_of
from edgewise.formats.state import links_of
from edgewise.graph import Array, DType, Model, TensorType
from edgewise.units import align

_STACK = 320
"""Besides the arrays, with the C library's."""


@dataclass(frozen=True)
class FeatureCode:
    front: FrontEnd
    tensor: TensorType
    position: int = 0
    """Among the model's inputs."""

    def __post_init__(self) -> None:
        if self.tensor.dtype not in (DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16):
            raise UnsupportedError(
                f"a front end cannot fill its {self.tensor.dtype} input; give it one with `fit --io int8`"
            )
        if self.tensor.size != self.front.frames * self.front.features:
            raise UnsupportedError(
                f"its front end gives {self.front.summary}, which does not fill its input; make the file again"
            )

    @property
    def stages(self) -> list[Stage]:
        return fourier_plan(self.front.fft).stages if self.front.is_spectral else []

    @property
    def micro(self) -> dict[str, object]:
        return {
            "smoothing": micro_features.SMOOTHING,
            "least_kept": micro_features.LEAST_KEPT,
            "ln2": micro_features.LN2,
            "scale": micro_features.SCALE,
            "correction": micro_features.tables_of(self.front).correction,
        }

    @functools.cached_property
    def tables(self) -> dict[str, Array]:
        front = self.front
        if not front.is_spectral:
            mean, std = (np.resize(each, front.features) for each in (front.mean, front.std))
            return {"means": mean.astype(np.float32), "gains": (1 / std).astype(np.float32)}
        if front.kind == "micro":
            own = micro_features.tables_of(front)
            plan, filters, kind = own.plan, own.filters, "int16"
            tables = {
                "taper": own.taper,
                "twiddles": plan.twiddles,
                "unpacking": plan.unpacking,
                "gains": own.gains,
                "logs": own.logs,
            }
        else:
            plan, filters, kind = fourier_plan(front.fft), spectrograms.mel_filters(front), "float32"
            twiddles, unpacking = (np.stack([z.real, z.imag], -1) for z in (plan.twiddles, plan.unpacking))
            tables = {"taper": spectrograms.taper(front), "twiddles": twiddles, "unpacking": unpacking}
            tables |= {"cosines": spectrograms.cosines(front)} if front.kind == "mfcc" else {}
        rows = spectrograms.sparse_rows(filters)
        tables["weights"] = np.concatenate([*(weights for _, weights in rows), [0]])  # C has no empty array
        places = {
            "order": plan.order,
            "firsts": [first for first, _ in rows],
            "widths": [len(each) for _, each in rows],
        }
        return {name: each.astype(kind) for name, each in tables.items()} | {
            name: np.array(each, np.uint16) for name, each in places.items()
        }

    @property
    def bins(self) -> int:
        """Up to the last that a band reads."""
        return int((self.tables["firsts"] + self.tables["widths"]).max())

    @property
    def stream_bytes(self) -> int:
        front = self.front
        held = max(front.frame, front.hop) * (2 if front.sample_rate else 4 * front.channels)
        return align(held, 4) + align(self.tensor.nbytes, 4) + 4 * front.mels * (front.kind == "micro") + 16

    @property
    def stack_bytes(self) -> int:
        front = self.front
        spectrum = (front.fft // 2 + 1) * 8 + 4 * front.mels + 8 * max((each.radix for each in self.stages), default=0)
        return _STACK + spectrum * front.is_spectral + 2 * front.frame * front.is_centered


def feature_code(model: Model) -> FeatureCode | None:
    if (front := front_end_of(model)) is None:
        return None
    at = next(i for i in range(len(model.graph.inputs)) if i not in links_of(model))
    return FeatureCode(front, model.graph.inputs[at].type, at)
