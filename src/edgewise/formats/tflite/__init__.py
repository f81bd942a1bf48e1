"""TFLite flatbuffers."""

from edgewise.formats.tflite.reader import decode, recognises
from edgewise.formats.tflite.writer import encode

__all__ = ["decode", "encode", "recognises"]
