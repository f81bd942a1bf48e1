"""What `quantize` and `fit` can be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from edgewise.errors import InputError
from edgewise.graph import DType
from edgewise.passes.recurrence import Form
from edgewise.quantization.quality import MAX_ERROR
from edgewise.units import parse_share

MAX_SAMPLES = 500
RemedyKind = Literal["divide", "preprocess", "equalize", "round", "widen"]
REMEDIES: tuple[RemedyKind, ...] = ("divide", "preprocess", "equalize", "round", "widen")
INVISIBLE_REMEDIES: tuple[RemedyKind, ...] = ("equalize", "round")
"""They change neither a number format nor the inputs and outputs."""
_ACTIVATIONS = (DType.INT8, DType.INT16, DType.FLOAT32)
_INTERFACES = (DType.INT8, DType.UINT8, DType.INT16, DType.FLOAT32)
_WEIGHTS = (DType.INT8, DType.INT4)
Choice = TypeVar("Choice", bound=str)


@dataclass(frozen=True)
class QuantizeOptions:
    activations: DType = DType.INT8
    """With float32, only the weights are quantized."""
    weights: DType = DType.INT8
    io: DType | None = None
    keep_int16: Sequence[str] = ()
    keep_float: Sequence[str] = ()
    max_error: float = MAX_ERROR
    remedies: Sequence[RemedyKind] = ()
    forms: Sequence[Form] = ()
    per_tensor_dense: bool = False
    keep_layout: bool = False
    samples: int = MAX_SAMPLES
    threads: int | None = None
    tolerance: float | None = None
    is_for_litert: bool = False
    """Then the file may have GELU and dynamic-range layers, which TFLite Micro lacks."""

    @classmethod
    def parsed(
        cls,
        activations: str,
        weights: str | None,
        io: str | None,
        keep_int16: Sequence[str | int],
        keep_float: Sequence[str | int],
        max_error: float | str | None,
        remedies: Sequence[str],
        *,
        has_data: bool,
    ) -> "QuantizeOptions":
        """From the keywords that `quantize` and `fit` share."""
        kinds = _words(remedies)
        options = cls(
            DType.FLOAT32 if weights and not has_data else _one_of(activations, _ACTIVATIONS, "activations"),
            _one_of(weights or "int8", _WEIGHTS, "weights"),
            None if io is None else _one_of(io, _INTERFACES, "inputs and outputs"),
            _words(keep_int16),
            _words(keep_float),
            MAX_ERROR if max_error is None else parse_share(max_error, "--max-error"),
            REMEDIES if "all" in kinds else [_one_of(k, REMEDIES, "a remedy") for k in kinds if k != "none"],
        )
        if options.activations.is_float and (keep_int16 or activations == "int16" or io not in (None, "float32")):
            raise InputError("with quantized weights alone every tensor is float32; for integer ones, give --data")
        return options


def _one_of(name: str, choices: Sequence[Choice], subject: str) -> Choice:
    if name not in choices:
        raise InputError(f"{subject} cannot be {name}; choose from {', '.join(choices)}")
    return choices[choices.index(name)]


def _words(layers: Sequence[str | int]) -> list[str]:
    return [layers] if isinstance(layers, str) else [*map(str, layers)]
