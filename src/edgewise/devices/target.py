"""A target is a device together with its runtime, described by a TOML file."""

import difflib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from edgewise.devices import latency
from edgewise.devices.fact import Fact
from edgewise.devices.placement.rules import Rule, built_in
from edgewise.errors import EdgewiseError, TargetError
from edgewise.files import PathLike, read_file
from edgewise.units import parse_size, plural

FORMAT_VERSION = 1
_BUILT_IN = Path(__file__).with_name("targets")
_MAX_FILE_BYTES = 2**20

Positive = Annotated[int, msgspec.Meta(gt=0, lt=2**53)]
OverlapKind = Literal["elementwise", "reshape", "slice", "concatenation", "pad", "window"]


class Memory(Fact, frozen=True, kw_only=True):
    size: int | str
    bandwidth: Positive | None = None
    """Bytes a second, for a memory from which parameters are streamed."""

    def __post_init__(self) -> None:
        try:
            parse_size(self.size)
        except EdgewiseError:
            raise ValueError(f"{self.size!r} is not a positive size such as 90000 or '96KiB'") from None

    @property
    def bytes(self) -> int:
        return parse_size(self.size)


class Processor(Fact, frozen=True, kw_only=True):
    family: str
    """Its entry in `latency/constants.toml`."""
    clock_mhz: Annotated[float, msgspec.Meta(ge=0.001, le=1e6)]

    @property
    def clocked(self) -> latency.ClockedCosts:
        return latency.ClockedCosts(latency.costs(self.family), self.clock_mhz)


class Accelerator(Processor, frozen=True, kw_only=True):
    macs_per_cycle: Positive
    cache_bytes: Positive | None = None
    """What an Edge TPU has left for weights."""


class LatencyFit(Fact, frozen=True, kw_only=True):
    """From a user's own timings: measured = scale * estimated + overhead."""

    scale: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
    overhead_ms: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0
    error: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    """The median, leaving one model out."""

    def applied(self, ms: float) -> float:
        return self.scale * ms + self.overhead_ms


class MicroRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="tflite-micro"):
    kernels: Literal["reference", "cmsis-nn", "esp-nn"] = "reference"
    simd: Literal["none", "dsp", "helium"] = "none"
    """The Arm extension that CMSIS-NN is built for."""
    extension: Literal["none", "esp32-s3", "esp32-p4"] = "esp32-s3"
    """The chip whose vector instructions ESP-NN is built for."""
    pointer_bits: Literal[32, 64] = 32
    records_allocations: bool = False
    """RecordingMicroAllocator, which is a little larger than the plain one."""
    overlaps: tuple[OverlapKind, ...] = ()
    """The kinds of operator whose output a plan may put on an input, where the kernels' catalog has a rule."""

    def __post_init__(self) -> None:
        if self.kernels != "reference" and self.pointer_bits != 32:
            raise ValueError(f"{self.kernels} is modeled only with pointer_bits = 32")

    def __str__(self) -> str:
        return f"TFLite Micro, {'reference kernels' if self.kernels == 'reference' else self.kernels.upper()}"


class XcoreRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="xcore-opt"):
    threads: Literal[1, 2, 3, 4, 5] = 5
    tiles: Literal[1, 2] = 2
    code_bytes: Positive = 150_000
    link_bandwidth: Positive = 160_000_000
    """Between tiles, in bytes a second."""

    def __str__(self) -> str:
        return f"xcore-opt, {plural(self.threads, 'thread')}"


class VelaRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="vela"):
    flags: tuple[str, ...] = ()
    """For the compiler."""
    weight_bytes_per_cycle: Annotated[float, msgspec.Meta(ge=1e-3, le=1e3)] = 1
    """Of the memory that holds the weights, at the NPU's clock."""
    generation: Literal[55, 65, 85] = 55
    """Of the Ethos-U whose rules hold."""

    def __str__(self) -> str:
        return "Vela and TFLite Micro"


class EdgeTpuRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="edgetpu"):
    def __str__(self) -> str:
        return "Coral's compiler and LiteRT"


class CoreMLRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="coreml"):
    generation: Annotated[int, msgspec.Meta(ge=11, le=999)]
    """The number of the A-series chip whose rules hold."""

    def __str__(self) -> str:
        return "Core ML"


class LiteRtRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="litert"):
    def __str__(self) -> str:
        return "LiteRT, XNNPACK, 4 threads"


class EngineRuntime(Fact, frozen=True, kw_only=True, tag_field="kind", tag="edgewise"):
    """The roofline: peak rates per second, for all threads together. Without them there is no latency estimate."""

    flops: Positive | None = None
    integer_ops: Positive | None = None
    bandwidth: Positive | None = None

    def __str__(self) -> str:
        return "edgewise's engine"


Runtime = MicroRuntime | XcoreRuntime | VelaRuntime | EdgeTpuRuntime | CoreMLRuntime | LiteRtRuntime | EngineRuntime
_FAMILIES: dict[type, dict[str, str]] = {
    MicroRuntime: {"processor": "microcontroller"},
    XcoreRuntime: {"processor": "xcore"},
    VelaRuntime: {"processor": "microcontroller", "accelerator": "ethos-u"},
    EdgeTpuRuntime: {"processor": "cpu", "accelerator": "edgetpu"},
    CoreMLRuntime: {"processor": "cpu", "accelerator": "neural-engine", "gpu": "gpu"},
    LiteRtRuntime: {"processor": "cpu"},
    EngineRuntime: {},
}
"""The units that each runtime uses, and the class of family that each must be of."""


class Target(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int
    name: str
    summary: str = ""
    ram: Memory | None = None
    flash: Memory | None = None
    external_ram: Memory | None = None
    processor: Processor | None = None
    accelerator: Accelerator | None = None
    gpu: Processor | None = None
    runtime: Runtime
    rules: tuple[Rule, ...] = ()
    """Of the accelerator, besides the built-in ones. One with the name of a built-in rule replaces it."""
    waived: tuple[str, ...] = ()
    """The names of built-in rules that do not hold."""
    calibration: LatencyFit | None = None

    def __post_init__(self) -> None:
        classes = _FAMILIES[type(self.runtime)]
        for key in ("processor", "accelerator", "gpu"):
            unit, may_lack = getattr(self, key), key == "gpu" or isinstance(self.runtime, MicroRuntime)
            suitable = [name for name, costs in latency.families().items() if costs.kind == classes.get(key)]
            if unit and not suitable:
                raise ValueError(f"This runtime has no `{key}`")
            if unit.family not in suitable if unit else suitable and not may_lack:
                raise ValueError(f"With this runtime, `{key}.family` must be one of {', '.join(suitable)}")
        if (self.rules or self.waived) and not self.accelerator:
            raise ValueError("This runtime has no `accelerator`, and so takes neither `rules` nor `waived`")
        known = {rule.name for rule in built_in(classes["accelerator"])} if self.waived else set()
        for name in set(self.waived) - known:
            raise ValueError(f"There is no rule '{name}' at `waived`, only {', '.join(sorted(known))}")

    @property
    def is_device(self) -> bool:
        """False for a target that stands for this machine."""
        return self.processor is not None

    @property
    def placement_rules(self) -> Sequence[Rule]:
        """The accelerator's, with the target's own first."""
        book = "xcore" if isinstance(self.runtime, XcoreRuntime) else _FAMILIES[type(self.runtime)].get("accelerator")
        dropped = {*self.waived, *(rule.name for rule in self.rules)}
        rules = [*self.rules, *(rule for rule in (built_in(book) if book else ()) if rule.name not in dropped)]
        if isinstance(self.runtime, CoreMLRuntime | VelaRuntime):
            return [rule for rule in rules if rule.generations[0] <= self.runtime.generation <= rule.generations[1]]
        return rules

    @property
    def ram_limit(self) -> int | None:
        return self.ram.bytes if self.ram else None

    @property
    def flash_limit(self) -> int | None:
        return self.flash.bytes if self.flash else None

    def has_ram_for(self, size: int) -> bool:
        return self.ram is None or size <= self.ram.bytes

    def limited(self, ram: int | str | None = None, flash: int | str | None = None) -> "Target":
        """With the memory that the application can spare, in place of the device's own."""
        limits = {
            name: Memory(size=parse_size(size), bandwidth=own.bandwidth if own else None, source="the user")
            for name, size, own in (("ram", ram, self.ram), ("flash", flash, self.flash))
            if size is not None
        }
        return msgspec.structs.replace(self, **limits)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def find_target(name: PathLike | Target) -> Target:
    """A built-in target by name, or a user's own by the path of its file."""
    if isinstance(name, Target):
        return name
    path = _path(name)
    try:
        return msgspec.convert({"name": path.stem} | _table(path), Target)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", "`").replace(" - at ", " at ")
        remedy = "choose documented, measured or inferred" if reason.endswith("basis`") else "correct that key"
        raise TargetError(f"{path}: {reason[0].lower()}{reason[1:]}; {remedy}") from None


def own_table(name: PathLike) -> dict[str, Any]:
    """What a file must say to describe this target."""
    path = _path(name)
    return {"extends": path.stem} if path.parent == _BUILT_IN else _parsed(path)


def _path(name: PathLike) -> Path:
    is_path = not isinstance(name, str) or name.lower().endswith(".toml") or Path(name).name != name
    return Path(name) if is_path else _built_in_path(str(name))


def _built_in_path(name: str) -> Path:
    names, wanted = built_in_names(), name.strip().lower().replace("_", "-")
    if wanted in names:
        return _BUILT_IN / f"{wanted}.toml"
    nearest = difflib.get_close_matches(wanted, names, 1, 0.5) or [each for each in names if wanted and wanted in each]
    remedy = f"did you mean '{nearest[0]}'?" if nearest else "`edgewise targets` lists them"
    raise TargetError(f"there is no target '{name}'; {remedy}")


def _parsed(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(read_file(path, _MAX_FILE_BYTES).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise TargetError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TargetError(f"{path}: this is not valid TOML ({error}); correct that line") from None
    if table.get("version") != FORMAT_VERSION:
        is_newer = isinstance(table.get("version"), int) and table["version"] > FORMAT_VERSION
        remedy = "upgrade edgewise" if is_newer else f"start it with `version = {FORMAT_VERSION}`"
        raise TargetError(f"{path}: edgewise reads target files of version {FORMAT_VERSION} only; {remedy}")
    return table


def _table(path: Path) -> dict[str, Any]:
    table = _parsed(path)
    if "extends" not in table:
        return table
    try:
        base = _table(_built_in_path(str(table.pop("extends"))))
    except TargetError as error:
        raise TargetError(f"{path}: at `extends`, {error}") from None
    for key, changes in table.items():
        if isinstance(changes, dict) and isinstance(base.get(key), dict):
            is_another_kind = changes.get("kind", base[key].get("kind")) != base[key].get("kind")
            # The base's basis and source do not apply to a changed table.
            table[key] = ({} if is_another_kind else base[key]) | {"basis": "inferred", "source": ""} | changes
    return base | table
