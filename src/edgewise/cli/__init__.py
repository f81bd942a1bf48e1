"""The command line: arguments in, exit status out. 0 is yes, 1 is no, and 2 is bad input or an error of the system."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import traceback
from typing import TextIO

from edgewise import system
from edgewise.cli.parser import build_parser
from edgewise.errors import EdgewiseError, system_errors

_BUG = 70
"""EX_SOFTWARE. Python's own status for an uncaught exception is 1, which a script would read as a no."""


def main() -> None:
    # A model is a great many lasting objects, which the collector would walk again and again, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller, as with `>&-`
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if reconfigure := getattr(getattr(sys, name), "reconfigure", None):
            # A name that the terminal cannot spell must not stop the report.
            reconfigure(encoding=system.stream_encoding(), errors="backslashreplace")
    try:
        status = 0 if _run([*system.expanded(sys.argv[1:])] or ["--help"]) else 1
    except EdgewiseError as error:
        _say(str(error))
        status = 2
    except KeyboardInterrupt as interrupt:
        if str(interrupt):  # a job that can be resumed says how
            _say(str(interrupt))
        status = 128 + signal.SIGINT
    except Exception:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        _say("this is a bug in edgewise; please report it, with the lines above")
        status = _BUG
    for stream in (sys.stdout, sys.stderr):
        _settle(stream)
    sys.exit(status)


@system_errors()
def _run(words: list[str]) -> bool:
    with contextlib.redirect_stdout(_Output(sys.stdout)):
        try:
            arguments = build_parser().parse_args(words)
            return bool(arguments.command(arguments))
        finally:
            sys.stdout.flush()


class _Output:
    """Standard output, whose errors name it. Left as they are, rich would exit with 1, and argparse would hide them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    @system_errors("standard output", "write")
    def write(self, text: str) -> int:
        return self._stream.write(text)

    @system_errors("standard output", "write")
    def flush(self) -> None:
        self._stream.flush()


def _say(message: str) -> None:
    """This imports nothing, since memory or file handles may have run out."""
    with contextlib.suppress(OSError):
        print("edgewise:", "".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)


def _settle(stream: TextIO) -> None:
    """Drop what cannot be written, or Python would try again at exit, and change the status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
