"""Naming the files that get mistaken for a model."""

import re

_CONVERT = "export the model as TFLite, ONNX or Core ML first"
_KINDS = {
    rb"[^\x00]{0,200}git-lfs.{0,20}/spec/": "a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, not a model; download the raw file instead of the page that shows it"
    ),
    rb"\x89HDF": f"a Keras or HDF5 checkpoint; {_CONVERT}",
    rb"(?s)PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)": f"a Keras checkpoint; {_CONVERT}",
    rb"(?s)PK\x03\x04.{26,300}data\.pkl|\x80\x02\x8a\x0a": f"a PyTorch checkpoint; {_CONVERT}",
    rb"(?s)\x93NUMPY|PK\x03\x04.{26,100}\.npy": "a NumPy array, not a model; name the model first",
    rb"PK\x03\x04|\x1f\x8b": "an archive; unpack it and name the model inside",
    rb"\x89PNG|\xff\xd8\xff": "a picture, not a model; name the model first",
    rb"(?s).{8}\{.{0,999}data_offsets": f"a safetensors checkpoint, which holds no graph; {_CONVERT}",
    rb"(?s)\xff\xfe.\x00|\xfe\xff\x00": "text in UTF-16; save it as UTF-8",
    rb"(?s).{0,7}\Z": "too short for a model, so probably truncated; copy or download it again",
}


def describe_foreign(content: bytes) -> str | None:
    """What the file is instead of a model, and the remedy."""
    for pattern, description in _KINDS.items():
        if re.match(pattern, content[:1024]):
            return f"this is {description}"
    return None
