"""A segment on its device: what it needs there, and what to run on it next."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgewise.devices import Assessment
from edgewise.partitioning.device import Device
from edgewise.partitioning.files import SegmentFile
from edgewise.partitioning.results import Link, Segment
from edgewise.system import command_line


@dataclass(frozen=True, eq=False)
class Part:
    file: SegmentFile
    device: Device
    found: Assessment

    @classmethod
    def of(cls, file: SegmentFile, device: Device) -> "Part":
        return cls(file, device, device.assess(file.model))

    @property
    def ram_bytes(self) -> int:
        return self.device.ram_bytes(self.found, self.file.model)

    def described(self, number: int, ms: float | None, transfer_ms: float | None, streamed_bytes: float) -> Segment:
        """`number` is its device's."""
        found, origins = self.found, (node.origin for node in self.file.graph.nodes)
        return Segment(
            file=self.file.path.name,
            target=self.device.target.name,
            device=number,
            operators=tuple(sorted({origin.index for origin in origins if origin})),
            latency_ms=ms,
            transfer_ms=transfer_ms,
            streamed_bytes=round(streamed_bytes),
            arena_bytes=found.arena_bytes,
            parameter_bytes=self.file.model.parameter_bytes,
            ram_bytes=self.ram_bytes,
            fallback=found.fallback,
            arrangement=next((way.name for way in found.arrangements if way.fits), None),
            obstacle=_obstacle(found),
        )


def _obstacle(found: Assessment) -> str | None:
    if found.obstacles:
        return f"cannot run, because {found.obstacles[0].reason}"
    if not found.fits_ram:
        return f"needs {found.ram_bytes:,} B of RAM, of which there is {found.ram_limit:,} B"
    if not found.fits_flash:
        return f"needs {found.flash_bytes:,} B of flash, of which there is {found.flash_limit:,} B"
    return None


def links(parts: Sequence[Part]) -> Iterator[Link]:
    writers: dict[str, int] = {}
    for number, graph in enumerate(part.file.model.graph for part in parts):
        for value in graph.inputs:
            yield Link(value.name, str(value.type), value.type.nbytes, writers.get(value.name), number)
        writers |= {value.name: number for value in graph.outputs}


def compile_commands(parts: Sequence[Part], devices: Sequence[int], folder: Path) -> Iterator[str]:
    """Coral's compiler shares a cache among the files of one command, so there is a command for each Edge TPU."""
    place = f"./{folder}" if str(folder).startswith("-") else str(folder)
    for number in dict.fromkeys(devices):
        own = [part for part, device in zip(parts, devices, strict=True) if device == number]
        files, device = [f"{place}{os.sep}{part.file.path.name}" for part in own], own[0].device
        if device.toolchain.takes not in (None, own[0].file.model.format):
            continue
        if device.is_edge_tpu:
            yield command_line(["edgetpu_compiler", "--show_operations", "--out_dir", place, *files])
            continue
        commands = (device.toolchain.compile_command(part.found, file) for part, file in zip(own, files, strict=True))
        yield from map(command_line, filter(None, commands))
