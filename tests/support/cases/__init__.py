"""Random models of one operator. An entry tests an operator's reference, its file mapping and its kernel.

CASES holds those that TFLite Micro runs. ALL_CASES adds those that only LiteRT runs, or neither.
"""

from hypothesis import strategies as st

from support.cases import custom, elementwise, indexing, layers, movement, reductions, stateful
from support.cases.maker import ALL_CASES, Maker

__all__ = [
    "ALL_CASES",
    "CASES",
    "Maker",
    "build",
    "custom",
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "reductions",
    "seeds",
    "stateful",
]

CASES = {name: case for name, case in ALL_CASES.items() if case.judge == "micro"}
seeds = st.integers(0, 2**32)


def build(name, seed):
    case = ALL_CASES[name]
    maker = Maker(seed, case.dtype)
    results = case.make(maker)
    return maker.net.model(*(results if isinstance(results, tuple) else [results]))
