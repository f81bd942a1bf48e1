"""Coverage-guided fuzzing of the readers, and of `check` and the engine behind them. It needs atheris.

    python fuzz/readers.py CORPUS -max_total_time=1800 -timeout=25 -rss_limit_mb=6000

CORPUS is a folder of small models of any format; libFuzzer adds to it. Anything but an EdgewiseError is a fault.
One input for each place where that happens is kept in CORPUS.faults, and the run goes on.
"""

import contextlib
import sys
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["edgewise.formats", "edgewise.graph", "edgewise.ops", "edgewise.passes"]):
    import edgewise.formats.coreml
    import edgewise.formats.onnx.reader
    import edgewise.formats.onnx.writer
    import edgewise.formats.tflite.draft

import edgewise
from edgewise import data, formats, ops

MAX_BYTES_RUN = 2**22
"""Larger models are only checked, since a valid one may take any time to run."""
FAULTS = Path(f"{Path(sys.argv[1]).resolve()}.faults")


def run(model):
    values = [value for graph in model.graphs for value in graph.values()]
    if sum(value.type.nbytes for value in values) < MAX_BYTES_RUN:
        edgewise.compile(model, threads=1).run([data.random_array(value.type) for value in model.graph.inputs])


def use(content):
    with contextlib.suppress(edgewise.EdgewiseError):
        model = formats.decode(content)
        for job in (formats.encode, lambda model: edgewise.check(model, "tflm-host"), run):
            with contextlib.suppress(edgewise.EdgewiseError):
                job(model)


def try_one(content):
    try:
        use(content)
    except Exception as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if "edgewise" in frame.filename][-1]
        path = FAULTS / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if not path.exists():
            path.write_bytes(content)


def mutate(content, max_size, seed):
    """Mostly in place, since an insertion shifts every offset of a flatbuffer and every length of a protobuf."""
    if seed % 4 == 0 or len(content) < 32:
        return atheris.Mutate(content, max_size)
    start, size = seed // 4 % (len(content) - 8), 1 + seed // 2**20 % 8
    changed = atheris.Mutate(content[start : start + size], size).ljust(size, b"\0")
    return content[:start] + changed + content[start + size :]


if __name__ == "__main__":
    FAULTS.mkdir(exist_ok=True)
    warnings.simplefilter("error", RuntimeWarning)
    ops.control.MAX_CALLS = 200
    atheris.Setup(sys.argv, try_one, custom_mutator=mutate)
    atheris.Fuzz()
