"""Naming the files that get mistaken for a model, with the line that makes a model of each."""

import contextlib
import io
import re
import zipfile
from pathlib import Path

from edgewise.system import quoted

_TO_ONNX = "torch.onnx.export(model.eval(), (example_input,), 'model.onnx')"
_KERAS = (
    "a Keras file; export it with",
    "import keras; keras.saving.load_model(FILE).export('model.tflite', format='litert')",
)
_EXPORTED = (
    "a PyTorch exported program (.pt2); export it with",
    "import torch; torch.onnx.export(torch.export.load(FILE), (), 'model.onnx', dynamo=True)",
)
_SCRIPTED = (
    "a TorchScript file; with your input's shape in the place of 1, 3, 224, 224, export it with",
    "import torch; torch.onnx.export(torch.jit.load(FILE), torch.zeros(1, 3, 224, 224), 'model.onnx', dynamo=False)",
)
_CHECKPOINT = f"a PyTorch checkpoint, which holds no graph; load it into your model, and call {_TO_ONNX}"
_Description = str | tuple[str, str]
"""Words; or words, and the Python that follows them."""
_BY_MEMBER: dict[str, _Description] = {
    r"(.*/)?(archive_format|serialized_exported_program\.json)": _EXPORTED,
    r".*/constants\.pkl": _SCRIPTED,
    r"model\.weights\.(h5|npz)": _KERAS,
}
_BY_START: dict[bytes, _Description] = {
    rb"[^\x00]{0,200}git-lfs.{0,20}/spec/": "a Git LFS pointer, not the model; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)": (
        "an HTML page, not a model; download the raw file instead of the page that shows it"
    ),
    rb"(?s)\x89HDF|PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)": _KERAS,
    rb"(?s).{4}ET\d\d": (
        f"an ExecuTorch program (.pte), which cannot be converted back; where it was made, call {_TO_ONNX}"
    ),
    rb"(?s)PK\x03\x04.{26,300}data\.pkl|\x80\x02\x8a\x0a": _CHECKPOINT,
    rb"(?s)\x93NUMPY|PK\x03\x04.{26,100}\.npy": "a NumPy array, not a model; name the model first",
    rb"PK\x03\x04|\x1f\x8b": "an archive; unpack it and name the model inside",
    rb"\x89PNG|\xff\xd8\xff": "a picture, not a model; name the model first",
    rb"(?s).{8}\{.{0,999}data_offsets": _CHECKPOINT.replace("PyTorch", "safetensors"),
    rb"(?s)\xff\xfe.\x00|\xfe\xff\x00": "text in UTF-16; save it as UTF-8",
    rb"(?s).{0,7}\Z": "too short for a model, so probably truncated; copy or download it again",
}


def describe_foreign(content: bytes, path: Path | None = None) -> str | None:
    """What the file is instead of a model, and the remedy."""
    members = _members(content)
    found = [each for pattern, each in _BY_MEMBER.items() if any(re.fullmatch(pattern, name) for name in members)]
    found += (each for pattern, each in _BY_START.items() if re.match(pattern, content[:1024]))
    if not found or isinstance(found[0], str):
        return f"this is {found[0]}" if found else None
    words, code = found[0]
    code = code.replace("FILE", repr(name := path.as_posix() if path else "FILE"))
    is_plain = re.fullmatch(r"[\w ./:+-]*", name)  # else the shell would act on it between double quotes
    return f"this is {words}: python -c " + (f'"{code}"' if is_plain else quoted(code))


def _members(content: bytes) -> list[str]:
    if content.startswith(b"PK\x03\x04"):
        with contextlib.suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
            return zipfile.ZipFile(io.BytesIO(content)).namelist()
    return []
