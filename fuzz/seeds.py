"""Writes a first corpus for readers.py: a small model for each operator of each format, from the tests' builders.

python fuzz/seeds.py CORPUS
"""

import sys
import warnings
from pathlib import Path

from edgewise import formats

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

MAX_SEED_BYTES = 6000
"""A mutation of a large file mostly lands in its weights."""


def tflite_seeds():
    from support import cases

    for name in cases.ALL_CASES:
        yield name.rpartition("-")[0], min((formats.encode(cases.build(name, seed)) for seed in range(4)), key=len)


def c_seeds():
    from formats.test_c_arrays import SAME

    return ((name, text.encode()) for name, text in SAME.items())


def onnx_seeds():
    from onnx.backend.test.loader import load_model_tests

    from support import onnx_files

    claimed = {name for names in formats.operator_names().values() for name in names}
    for case in load_model_tests(kind="node"):
        if len(nodes := case.model.graph.node) == 1 and nodes[0].op_type in claimed:
            yield nodes[0].op_type, case.model.SerializeToString()
    yield from ((make.__name__, make().SerializeToString()) for make in onnx_files.MAKERS)


def coreml_seeds():
    from formats.coreml import building, layers, operations

    for name, build, *_ in layers.CASES:
        yield name.partition("-")[0], build().SerializeToString()
    kinds = {f"{operations.CASES[n].name.partition('-')[0]}-{target}": (n, target) for n, target in operations.PROGRAMS}
    for name, (number, target) in kinds.items():
        case = operations.CASES[number]
        yield name, building.converted(case.build, case.arrays, target).get_spec().SerializeToString()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for seeds in (tflite_seeds, c_seeds, onnx_seeds, coreml_seeds):
        small = {name: content for name, content in seeds() if len(content) <= MAX_SEED_BYTES}
        for number, content in enumerate(small.values()):
            (corpus / f"{seeds.__name__.removesuffix('_seeds')}-{number}").write_bytes(content)
        print(f"{seeds.__name__}: {len(small)}")
