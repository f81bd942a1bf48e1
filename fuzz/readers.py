"""Coverage-guided fuzzing of the readers, and of `check` and the engine behind them. It needs atheris.

    python fuzz/seeds.py CORPUS
    python fuzz/readers.py CORPUS -max_total_time=1800 -max_len=8192 -rss_limit_mb=0 -print_final_stats=1

CORPUS is a folder of small models of any format; libFuzzer adds to it. Anything but an EdgewiseError is a fault, and
so is too much memory or time. An input for each such place is kept in CORPUS.faults, and the run goes on.
"""

import contextlib
import random
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import atheris
import mutations

with atheris.instrument_imports(include=["edgewise"]):
    import edgewise.formats.coreml
    import edgewise.formats.onnx.reader
    import edgewise.formats.onnx.writer
    import edgewise.formats.tflite.draft

import edgewise
from edgewise import data, formats, graph, ops

MAX_BYTES_RUN = 2**22
"""Larger models are only checked, since a valid one may take any time to run."""
MAX_MACS_RUN = 2**24
MAX_MEMORY, MAX_SECONDS = 2**31, 10
FAULTS = Path(f"{Path(sys.argv[1]).resolve()}.faults")


def run(model):
    size = sum(value.type.nbytes for each in model.graphs for value in each.values())
    if size < MAX_BYTES_RUN and sum(map(ops.macs, model.graph.nodes)) < MAX_MACS_RUN:
        with mock.patch.object(graph.validation, "MAX_TENSOR_BYTES", MAX_BYTES_RUN):  # an input may set a size
            edgewise.compile(model, threads=1).run([data.random_array(value.type) for value in model.graph.inputs])


def use(content):
    with contextlib.suppress(edgewise.EdgewiseError):
        model = formats.decode(content)
        for job in (formats.encode, lambda model: edgewise.check(model, "tflm-host"), run):
            with contextlib.suppress(edgewise.EdgewiseError):
                job(model)


def try_one(content):
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
    try:
        use(content)
    except Exception as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if "edgewise/" in frame.filename][-1]
        path = FAULTS / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
        if not path.exists():
            path.write_bytes(content)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def give_up(*_):
    raise TimeoutError


def mutate(content, max_size, seed):
    """Mostly in place or by fields, since an insertion shifts every offset and spoils every length."""
    rng = random.Random(seed)
    if rng.random() < 0.1 or len(content) < 32:
        return atheris.Mutate(content, max_size)
    if rng.random() < 0.7 and (changed := mutations.of_a_field(content, rng)) and len(changed) <= max_size:
        return changed
    start, size = rng.randrange(len(content) - 8), rng.randint(1, 8)
    return content[:start] + atheris.Mutate(content[start : start + size], size).ljust(size) + content[start + size :]


if __name__ == "__main__":
    FAULTS.mkdir(exist_ok=True)
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGVTALRM, give_up)
    ops.control.MAX_CALLS = 200
    atheris.Setup(sys.argv, try_one, custom_mutator=mutate)
    atheris.Fuzz()
