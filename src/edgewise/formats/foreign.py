"""Naming the files that get mistaken for a model."""

import re

_CONVERT = "convert the model to .tflite first"
_KINDS = {
    rb"(?s).{0,200}git-lfs.{0,20}/spec/": "a Git LFS pointer, not the model; run `git lfs pull` to fetch the real file",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, not a model; download the raw file instead of the page that shows it"
    ),
    rb"\x89HDF": f"a Keras or HDF5 checkpoint; {_CONVERT}",
    rb"(?s)PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)": f"a Keras checkpoint; {_CONVERT}",
    rb"(?s)PK\x03\x04.{26,300}data\.pkl|\x80\x02\x8a\x0a": f"a PyTorch checkpoint; {_CONVERT}",
    rb"(?s)\x93NUMPY|PK\x03\x04.{26,100}\.npy": "a NumPy array, not a model; name the model first",
    rb"PK\x03\x04|\x1f\x8b": "an archive; unpack it and name the model inside",
    rb"\x89PNG|\xff\xd8\xff": "a picture, not a model; name the model first",
    rb"(?s)\x08[\x01-\x10][\x12\x1a\x28\x3a]": f"an ONNX or Core ML model, which edgewise does not read; {_CONVERT}",
    rb"(?s).{0,7}\Z": "too short for a model, so probably truncated; copy or download it again",
}


def describe_foreign(content: bytes) -> str:
    """What the file is instead of a model, and the remedy."""
    for pattern, description in _KINDS.items():
        if re.match(pattern, content[:1024]):
            return f"this is {description}"
    return "this is not a TFLite model (it lacks the TFL3 mark); name a .tflite file"
