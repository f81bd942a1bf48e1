"""How much a second thread speeds up MobileNetV2: here, and in turns in another Python, such as one for Windows.

    python benchmarks/threads.py [COMMAND...]

Exits 1 if the other's gain is not within a fifth of this one's.
"""

import statistics
import subprocess
import sys

from networks import mobilenet_v2
from racing import race

import edgewise
from edgewise import data

TURNS, MOST_LOSS = 3, 0.2


def gain():
    model = mobilenet_v2("float32")
    inputs, engines = [data.random_array(model.graph.inputs[0].type)], [edgewise.compile(model, n) for n in (1, 2)]
    one, two = race([lambda engine=engine: engine.run(inputs) for engine in engines], 8, 10)
    return one / two


def gain_in(python):
    done = subprocess.run([*python, __file__], input=b"", capture_output=True, check=True)
    return float(done.stdout.split()[-1].rstrip(b"x"))


def main(other):
    if not other:
        print(f"two threads on {sys.platform}: {gain():.2f}x")
        return False
    own, theirs = map(statistics.median, zip(*((gain(), gain_in(other)) for _ in range(TURNS)), strict=True))
    print(f"two threads: {own:.2f}x here, {theirs:.2f}x there")
    return theirs < (1 - MOST_LOSS) * own


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
