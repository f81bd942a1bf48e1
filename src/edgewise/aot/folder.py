"""A program as the files of a firmware project."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgewise.aot.code import Constant, Function, Isa, Kind, c99, thumb
from edgewise.aot.program import Program
from edgewise.formats import firmware
from edgewise.graph import Array
from edgewise.units import align

ZEPHYR_MODULE = "zephyr/module.yml"
_PARTS = {
    ".h": "standalone/net.h",
    ".c": "standalone/net.c",
    **{
        f"_{part}": f"standalone/{part}"
        for part in ("internal.h", "weights.c", "kernels.c", "assembly.S", "self_test.c")
    },
    **{f"_{part}": part for part in ("preprocess.c", "detect.h", "detect.c", "features.h", "features.c")},
}
_WORDS_A_LINE = 10


def file_names(name: str) -> list[str]:
    """Every source file that a model of this name may get."""
    return [name + ending for ending in _PARTS]


def arduino_folder(name: str) -> str:
    return f"{name}_arduino"


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    """An identifier."""
    target: str
    program: Program
    self_test: firmware.SelfTest
    labels: Sequence[str] = ()
    pixels: firmware.PixelTables | None = None
    decoder: firmware.Decoder | None = None
    features: firmware.FeatureCode | None = None

    @property
    def rounds(self) -> bool:
        """It computes in floats somewhere."""
        return any(var.kind is Kind.FLOAT for each in self.program.functions for step in each.body for var in step.outs)

    @functools.cached_property
    def symbols(self) -> dict[Constant | Function, str]:
        counts, symbols = Counter[str](), dict[Constant | Function, str]()
        things: list[Constant | Function] = [*self.program.constants.values(), *self.program.functions]
        for each in dict.fromkeys(things):
            counts[each.name] += 1
            symbols[each] = f"{self.name}_{each.name}_{counts[each.name]}"
        return symbols | {each: symbols[stored] for each, stored in self.program.constants.items()}

    @functools.cached_property
    def _context(self) -> dict[str, object]:
        program, lowered, symbols = self.program, self.program.lowered, self.symbols
        schedule, hook = program.plan.schedule, f"{self.name.upper()}_LAYER"
        kernels = [each for each in program.functions if each not in (schedule.run, schedule.reset)]
        prototypes = {each: c99.prototype(each, symbols[each]) for each in kernels}
        return {
            "it": self,
            "header": f"{self.name}.h",
            "isa": program.core.isa.name,
            "layers": len(lowered.lowering.layers),
            "links": sorted(lowered.links),
            "feeds": lowered.graph.inputs[0] if lowered.feeds_rows else None,
            "inputs": {i: program.offset(each) for i, each in enumerate(lowered.inputs) if i >= lowered.feeds_rows},
            "outputs": dict(enumerate(map(program.offset, lowered.outputs))),
            "run": c99.body(schedule.run, symbols, hook).lines,
            "reset": c99.body(schedule.reset, symbols).lines,
            "constants": {symbols[each]: _words(each) for each in program.constants.values()},
            "rows": _rows,
            "prototypes": list(prototypes.values()),
            "in_c": {prototypes[each]: c99.body(each, symbols).lines for each in kernels if each.isa is Isa.PORTABLE},
            "in_assembly": {
                symbols[each]: _assembly(each, symbols) for each in kernels if each.isa is not Isa.PORTABLE
            },
        }

    def render(self, templates: Mapping[str, str], **more: object) -> dict[str, bytes]:
        return firmware.render(self.name, self.program.lowered.graph, templates, **self._context, **more)

    @functools.cached_property
    def sources(self) -> dict[str, bytes]:
        needs = {"_weights.c": "constants", "_kernels.c": "in_c", "_assembly.S": "in_assembly"}
        present = {ending: self._context[key] for ending, key in needs.items()}
        present |= {"_preprocess.c": self.pixels, "_detect.h": self.decoder, "_detect.c": self.decoder}
        present |= dict.fromkeys(("_features.h", "_features.c"), self.features)
        return self.render({self.name + ending: part for ending, part in _PARTS.items() if present.get(ending, True)})

    def files(self, cmake_file: str, *, zephyr: bool, arduino: bool) -> dict[str, bytes]:
        templates, library = {cmake_file: firmware.CMAKE_LISTS}, arduino_folder(self.name)
        if zephyr:
            templates[ZEPHYR_MODULE] = "module.yml"
        if arduino:
            templates[f"{library}/library.properties"] = "library.properties"
            templates[f"{library}/examples/self_test/self_test.ino"] = "self_test.ino"
        compiled = [file for file in self.sources if not file.endswith(".h")]
        building = self.render({file: f"standalone/{part}" for file, part in templates.items()}, compiled=compiled)
        copies = {f"{library}/src/{file}": content for file, content in self.sources.items() if arduino}
        return self.sources | building | copies


def _words(constant: Constant) -> Array:
    return np.frombuffer(constant.content.ljust(max(align(len(constant.content), 4), 4), b"\0"), "<u4")


def _rows(words: Array) -> str:
    digits, size = words.astype(">u4").tobytes(), 4 * _WORDS_A_LINE
    return "\n".join(
        f"  0x{digits[at : at + size].hex(',', 4).replace(',', ', 0x')}," for at in range(0, len(digits), size)
    )


def _assembly(function: Function, symbols: c99.Names) -> list[str]:
    lines = (
        each.text.replace("{}", symbols[each.symbol]) if each.symbol else each.text
        for each in thumb.assemble(function).lines
    )
    return [line if line[0].isdigit() else f"  {line}" for line in lines]
