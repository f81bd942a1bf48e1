"""Filling the templates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2
import numpy as np

from edgewise import ops
from edgewise.errors import UnsupportedError
from edgewise.formats.firmware import text
from edgewise.formats.firmware.detector import Decoder
from edgewise.formats.firmware.features import FeatureCode
from edgewise.formats.firmware.pixels import PixelTables
from edgewise.graph import Array, DType, Graph, Model, Value

MARK = "Written by edgewise export, layout 1."
"""Each file starts so, and only such a file is ever replaced."""
CMAKE_LISTS = "CMakeLists.txt"
_PARTS = (
    "model.h",
    "model.c",
    "resolver.h",
    "run.h",
    "run.cc",
    "preprocess.c",
    "detect.h",
    "detect.c",
    "features.h",
    "features.c",
    "self_test.cc",
)
FLOAT_TOLERANCE = 1e-3
"""Of the greatest element. A board sums in float32, in an order of its own."""
_IRREGULAR = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
"""The methods of MicroMutableOpResolver that are not just the operator's name in camel case."""
_OWN_HEADERS = ("PAD", "TRANSPOSE")
"""The resolver's header declares the typed registrations of every operator but these."""


@dataclass(frozen=True)
class SelfTest:
    inputs: Sequence[Array]
    first: Sequence[Array]
    second: Sequence[Array]
    """The outputs of two runs in a row."""
    samples: Array | None = None
    """That the front end makes the input from."""

    def expected(self, position: int) -> list[Array]:
        """The second is stored only if state makes it differ."""
        first, second = self.first[position], self.second[position]
        return [first] if first.tobytes() == second.tobytes() else [first, second]


@dataclass(frozen=True)
class Firmware:
    name: str
    """An identifier."""
    model: Model
    content: bytes
    target: str
    arena_bytes: int
    arena_basis: str
    labels: Sequence[str]
    self_test: SelfTest | None
    kernels: str
    registrations: Mapping[str, str]
    """For the operators that need less than their default kernel."""
    fast_bytes: int
    pixels: PixelTables | None
    links: Mapping[int, int]
    """For each input that is state, its output."""
    resets: bool
    """The interpreter is reset before each run."""
    decoder: Decoder | None
    features: FeatureCode | None = None

    @property
    def operators(self) -> list[str]:
        return sorted({node.kind for graph in self.model.graphs for node in graph.nodes})

    @property
    def variables(self) -> int:
        handles = (node.op for graph in self.model.graphs for node in graph.nodes)
        return len({op for op in handles if isinstance(op, ops.VariableHandle)})


def file_names(name: str) -> list[str]:
    """Every C and C++ file that a model of this name may get."""
    return [f"{name}_{part}" for part in _PARTS]


def notice(name: str) -> str:
    """The first line of the CMake file, whose name does not say which model it is for."""
    return f"{MARK} This builds {name}_model. Export again instead of editing it."


def render(name: str, graph: Graph, templates: Mapping[str, str], **context: object) -> dict[str, bytes]:
    """Each file from its template, for a model of that name."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {name: getattr(text, name) for name in ("comment", "number", "elements", "hexadecimal")}
    environment.filters |= {"literal": text.string, "method": _method, "c_type": _c_type, "tolerance": _tolerance}
    environment.filters["tflite_type"] = lambda value: f"kTfLite{value.dtype.title().replace('Uint', 'UInt')}"
    context |= {
        "name": name,
        "NAME": name.upper(),
        "banner": f"/* {MARK} Export again instead of editing it. */",
        "notice": notice(name),
        "ports": [*_ports("input", graph.inputs), *_ports("output", graph.outputs)],
    }
    return {file: environment.get_template(f"{part}.in").render(context).encode() for file, part in templates.items()}


def sources(firmware: Firmware, cmake_file: str) -> dict[str, bytes]:
    absent = {"preprocess.c": firmware.pixels is None, "self_test.cc": firmware.self_test is None}
    absent |= dict.fromkeys(("detect.h", "detect.c"), firmware.decoder is None)
    absent |= dict.fromkeys(("features.h", "features.c"), firmware.features is None)
    parts = {f"{firmware.name}_{part}": part for part in _PARTS if not absent.get(part)}
    compiled = [file for file in parts if not file.endswith(".h")]
    context = {"it": firmware, "compiled": compiled, "own_headers": _OWN_HEADERS, "header": None}
    return render(firmware.name, firmware.model.graph, parts | {cmake_file: CMAKE_LISTS}, **context)


def _ports(side: str, values: Sequence[Value]) -> list[tuple[str, int, str, Value]]:
    """A lone one is INPUT or OUTPUT. Several have their positions and their names."""
    if len(values) == 1:
        return [(side, 0, side.upper(), values[0])]
    words = (text.identifier(value.name.split(";")[0]) if value.name else "" for value in values)
    return [
        (side, i, f"{side}_{i}_{word}".rstrip("_").upper(), value)
        for i, (value, word) in enumerate(zip(values, words, strict=True))
    ]


def _method(kind: str) -> str:
    if kind.startswith("Signal"):
        return f"Add{kind.removeprefix('Signal')}"
    return f"Add{_IRREGULAR.get(kind) or kind.title().replace('_', '').replace('-', '')}"


def _c_type(value: Value) -> str:
    if value.dtype.is_integer and value.dtype.has_numpy:
        return f"{value.dtype}_t"
    if value.dtype not in (DType.FLOAT32, DType.BOOL):
        raise UnsupportedError(
            f"'{value.name}' is {value.dtype}, which has no C type; export the model with float32 there"
        )
    return "float" if value.dtype is DType.FLOAT32 else "bool"


def _tolerance(runs: Sequence[Array]) -> str:
    array = np.stack(runs)
    return text.number(FLOAT_TOLERANCE * float(np.abs(array[np.isfinite(array)]).max(initial=1e-3)))
