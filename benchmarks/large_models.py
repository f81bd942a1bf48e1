"""`fit` of a network with YOLO11n's layers at 320 pixels, and `check` of a streaming denoiser with GRUs.

Both have random weights, and each run is a new process. Needs the `oracles` extra. Exits 1 if a budget is missed.
"""

import statistics
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from judges import compiled_by_vela, timed_command
from PIL import Image
from quantizing import write_pictures
from torch import nn

import edgewise

from support.torch_detectors import Yolo11n, settled

SIZE, TARGET, FIT_SECONDS, RAM_MARGIN = 320, "ethos-u55-128", 120, 0.1
CHECK_SECONDS = 3
BANDS, WIDTH, BLOCKS = 33, 16, 5


class Block(nn.Module):
    """As in GTCRN: a convolution over cached frames, a GRU over time, and perhaps one across the bands."""

    def __init__(self, has_sequence):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=(0, 1), groups=WIDTH), nn.PReLU())
        self.across = nn.GRU(WIDTH, WIDTH // 2, batch_first=True, bidirectional=True) if has_sequence else None
        self.along = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.mixes = nn.ModuleList(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)) for _ in range(2))

    def forward(self, x, frames, memory):
        frames = torch.cat([frames, x], 2)
        x = self.conv(frames)[:, :, 0].transpose(1, 2)
        x = x + self.mixes[0](self.across(x)[0] if self.across else x)
        y, memory = self.along(x.transpose(0, 1), memory)
        return (x + self.mixes[1](y.transpose(0, 1))).transpose(1, 2)[:, :, None], frames[:, :, 1:], memory


class Denoiser(nn.Module):
    def __init__(self, sequences):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(2, WIDTH, 1), nn.Conv2d(WIDTH, 2, 1)
        self.blocks = nn.ModuleList(Block(i < sequences) for i in range(BLOCKS))

    def forward(self, spectrum, frames, memory):
        x, frames, memory = self.enter(spectrum), frames.clone(), memory.clone()
        for i, block in enumerate(self.blocks):
            x, frames[i], memory[i] = block(x, frames[i], memory[i])
        return spectrum * self.leave(x).tanh(), frames, memory


def export(module, shapes, path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, tuple(map(torch.zeros, shapes)), path, dynamo=False, opset_version=16)


def detector_holds(scratch):
    source, pictures, path = scratch / "yolo11n.onnx", scratch / "pictures", scratch / "yolo11n.tflite"
    write_pictures(pictures, 100)
    some = (Image.open(pictures / f"{i}.jpg").resize((SIZE, SIZE)) for i in range(8))
    arrays = [np.asarray(each, np.float32).transpose(2, 0, 1) / 255 for each in some]
    export(settled(Yolo11n(SIZE), arrays), [(1, 3, SIZE, SIZE)], source)
    seconds, report = timed_command("fit", source, "-t", TARGET, "--data", pictures, "--pixels=0,1", "-o", path)
    ram, real = report["after"]["ram_bytes"], compiled_by_vela(path, TARGET)
    print(
        f"YOLO11n on {TARGET}: fit in {seconds:.0f} s (budget {FIT_SECONDS} s), "
        f"error {report['prepared']['quantization']['quality']['error']:.1%}, "
        f"RAM {ram:,} B against Vela's {real.sram:,} B, with {len(real.on_cpu)} on the CPU"
    )
    return seconds < FIT_SECONDS and abs(ram / real.sram - 1) <= RAM_MARGIN


def stream_holds(scratch, sequences):
    shapes = (1, 2, 1, BANDS), (BLOCKS, 1, WIDTH, 2, BANDS), (BLOCKS, 1, BANDS, WIDTH)
    export(Denoiser(sequences).eval(), shapes, source := scratch / "denoiser.onnx")
    count = len(edgewise.load(source).graph.nodes)
    seconds = statistics.median(timed_command("check", source, statuses=(0, 1))[0] for _ in range(5))
    label = f"Denoiser of {count} operators, with {sequences} bidirectional GRUs of {BANDS} steps"
    print(f"{label}: check on all targets in {seconds:.1f} s (budget {CHECK_SECONDS} s)")
    return seconds < CHECK_SECONDS


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        return int(not all([*(stream_holds(Path(name), count) for count in (0, 2)), detector_holds(Path(name))]))


if __name__ == "__main__":
    sys.exit(main())
