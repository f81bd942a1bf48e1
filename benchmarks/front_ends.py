"""Front ends: how fast features are made from WAV files and in what memory, and the C's cost on emulated cores.

Exits 1 if 2,700 clips take over 10 s, or 50 MB more than a tenth of them, or if `check` counts less than was measured.
"""

import argparse
import multiprocessing
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import edgewise
from edgewise.aot import emulation
from edgewise.assessment.front_end import cost_of
from edgewise.data.front_ends import Features, for_sensors, for_sound
from edgewise.data.recordings import Recordings
from edgewise.formats import firmware
from edgewise.graph import DType, Graph, Quantization, TensorType

CLIPS, MOST_SECONDS, MOST_GROWTH = 2700, 10, 50e6
CASES = {
    "MFCC, 49 x 10": ((1, 49, 10, 1), Features("mfcc")),
    "MFCC at 8 kHz, 49 x 10": ((1, 49, 10, 1), Features("mfcc", 8000)),
    "Log-mel, 98 x 40": ((1, 98, 40, 1), Features("log-mel")),
    "Log-mel as torchaudio, 40 x 81": ((1, 40, 81), Features("log-mel", convention="torchaudio")),
    "Micro, 49 x 40": ((1, 1960), Features("micro")),
    "Standardized, 100 x 3": ((1, 100, 3), Features("standardize", mean=(0, 0, 9.8), std=(2, 2, 2))),
}
CORES = {"stm32l4r5": emulation.Isa.DSP, "rp2040": emulation.Isa.V6M}
HARNESS = r"""
#include "net_features.h"
extern char stack_top[];
static volatile uint32_t *const systick = (volatile uint32_t *)0xE000E010, laps;
static SAMPLE samples[COUNT];
static int8_t input[NET_FRAMES * NET_FEATURES];
static net_stream stream;
static void host(int request, const void *argument) {
  register int r0 __asm__("r0") = request;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static void lap(void) { ++laps; }
static uint32_t now(void) { return (laps + 1) * 0x1000000u - systick[2]; }
static void print(uint32_t number) {
  char text[] = "00000000\n";
  for (int i = 0; i < 8; ++i) text[7 - i] = "0123456789abcdef"[number >> 4 * i & 15];
  host(4, text);
}
static __attribute__((noinline)) void work(void) {
  for (uint32_t i = 0, seed = 1; i < COUNT; ++i) samples[i] = (int16_t)((seed = seed * 1664525 + 1013904223) >> 16) / 8;
  volatile char *top, *at;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (at = top - 32768; at < top; ++at) *at = 0x6B;
  net_features(samples, input), net_stream_reset(&stream), net_stream_push(&stream, samples, COUNT);
  for (at = top - 32768; *at == 0x6B;) ++at;
  laps = 0, systick[1] = 0xFFFFFF, systick[2] = 0, systick[0] = 7;
  while (!systick[2]) {}
  uint32_t turns = 1000000, start = now();
  __asm__ volatile(".syntax unified\n1: subs %0, #1\nbne 1b" : "+l"(turns) : : "cc");
  print(now() - start), start = now();
  net_features(samples, input);
  print(now() - start), print(top - at + sizeof stream);
}
void start(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 15 << 20;
  __asm__ volatile("dsb\nisb");
#endif
  work(), host(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    (void (*)(void))stack_top, start, [15] = lap};
"""


def code_of(shape, asked):
    tensor = TensorType(DType.INT8, shape, Quantization.of(0.5, 0))
    is_sound = asked.kind != "standardize"
    front = for_sound(asked, tensor, is_channels_first=False) if is_sound else for_sensors(asked, tensor, (), 3)
    return firmware.FeatureCode(front, tensor)


def emulated(code, board, folder):
    """Its instructions for a window, its RAM and its flash."""

    def run(line):
        done = subprocess.run(
            line.split(), cwd=folder, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        return done.stdout + done.stderr

    x, front = edgewise.Builder().input(code.tensor.shape), code.front
    templates = {"net_features.h": "features.h", "net_features.c": "features.c", "board.ld": "standalone/board.ld"}
    for name, content in firmware.render(
        "net", Graph([x], [x], []), templates, it={"features": code}, board=board
    ).items():
        (folder / name).write_bytes(content)
    (folder / "harness.c").write_text(HARNESS)
    gcc = f"arm-none-eabi-gcc {board.flags} -O2 -ffunction-sections -fdata-sections"
    run(
        f"{gcc} -DSAMPLE={'int16_t' if front.sample_rate else 'float'} "
        f"-DCOUNT={front.samples * front.channels} -c harness.c net_features.c"
    )
    link = f"{gcc} -nostartfiles -Wl,--gc-sections -Tboard.ld net_features.o"
    run(f"{link} harness.o -lm -o firmware")
    run(f"{link} -enet_features -unet_stream_reset -unet_stream_push -unet_stream_read -lm -o alone")
    flash = int(re.search(r"\.model +(\d+)", run("arm-none-eabi-size -A alone"))[1])
    said = run(f"qemu-system-arm -M {board.machine} -nographic -nic none -semihosting -icount shift=5 -kernel firmware")
    known, ticks, ram = (int(each, 16) for each in re.findall(r"^[0-9a-f]{8}$", said, re.MULTILINE))
    return round(ticks / known * 2e6), ram, flash


def read_all(folder, title):
    code, start = code_of(*CASES[title]), time.perf_counter()
    found = Recordings(folder, code.tensor, code.front, None, "train")
    assert all(found.read(index) for index in range(len(found)))
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def on_this_machine(folder):
    """One-second clips at 16 kHz, so those for 8 kHz are also resampled."""
    rng, failed = np.random.default_rng(0), False
    for number in range(CLIPS):
        (home := folder / "all" / str(number % 10)).mkdir(parents=True, exist_ok=True)
        soundfile.write(home / f"{number}.wav", rng.integers(-3000, 3000, 16000).astype(np.int16), 16000)
    print(f"| Front end | {CLIPS:,} clips | Peak memory | With a tenth of them |\n|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for title in [*CASES][:-1]:
            (seconds, peak), (_, least) = (
                pool.apply(read_all, (each, title)) for each in (folder / "all", folder / "all" / "0")
            )
            print(f"| {title} | {seconds:.1f} s | {peak / 1e6:.0f} MB | {least / 1e6:.0f} MB |", flush=True)
            failed |= seconds > MOST_SECONDS or peak - least > MOST_GROWTH
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("python", "c"))
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        failed = only != "c" and on_this_machine(Path(name))
        if only != "python":
            emulation.require_tools()
            print(
                "\nMeasured, with `check`'s estimate in parentheses.\n\n| Front end | Core | Instructions a "
                "window | RAM, B | Flash, B |"
            )
            print("|---" * 5 + "|")
            for title, case in CASES.items():
                for target, isa in CORES.items():
                    code, board = code_of(*case), emulation.BOARDS[isa]
                    cost = cost_of(code, edgewise.targets(target)[0])
                    pairs = list(
                        zip(
                            emulated(code, board, Path(name)),
                            (cost.instructions, cost.ram_bytes, cost.flash_bytes),
                            strict=True,
                        )
                    )
                    print(f"| {title} | {board.core} | {' | '.join(f'{a:,} ({b:,})' for a, b in pairs)} |", flush=True)
                    failed |= any(measured > counted for measured, counted in pairs)
    return failed


if __name__ == "__main__":
    sys.exit(main())
