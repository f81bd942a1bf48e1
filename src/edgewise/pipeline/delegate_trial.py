"""The program that first loads a delegate. One that was built for another LiteRT crashes whatever process loads it.

    python delegate_trial.py MODEL LIBRARY OPTIONS_AS_JSON

It exits with 0 unless it crashes. An ordinary error is left to the stage, which will meet it too.
"""

import contextlib
import json
import sys


def _main(model: str, library: str, options: str) -> None:
    with contextlib.suppress(Exception):
        from ai_edge_litert.interpreter import Interpreter, load_delegate

        interpreter = Interpreter(model, experimental_delegates=[load_delegate(library, json.loads(options))])
        interpreter.allocate_tensors()
        interpreter.invoke()


if __name__ == "__main__":
    _main(*sys.argv[1:])
