"""A small process that tries models in TFLite Micro, each in a fork of its own, since the runtime may abort.

A fork of the tests' own process, with all that they import, costs many times as much.
"""

import os
import pickle
import sys

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime


def load(content, arena, invoke):
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)
    if invoke:
        for index in range(schema.Model.GetRootAs(content).Subgraphs(0).InputsLength()):
            details = interpreter.get_input_details(index)  # else the inputs hold the arena's leavings
            interpreter.set_input(np.zeros(details["shape"], details["dtype"]), index)
        interpreter.invoke()


def survives(request):
    if (child := os.fork()) == 0:
        try:
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            load(*request)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        os.write(1, b"y" if survives(pickle.load(sys.stdin.buffer)) else b"n")
