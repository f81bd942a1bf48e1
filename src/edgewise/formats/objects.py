"""Models that a caller has in hand: a path, bytes, an open file, a protocol buffer, or a PyTorch module."""

import importlib.util
import io
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeGuard, runtime_checkable

from edgewise import formats
from edgewise.arguments import kind_of
from edgewise.errors import InputError, UnsupportedError
from edgewise.files import PathLike
from edgewise.graph import Model


@runtime_checkable
class Message(Protocol):
    """Such as an `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


ModelLike = Model | PathLike | bytes | BinaryIO | Message


def as_model(model: Any, example_inputs: Any = None) -> Model:
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        return formats.decode(_exported(torch, model, example_inputs))
    if example_inputs is not None:
        raise InputError(f"example_inputs is for a PyTorch module, not a {kind_of(model)}; set sizes with `shapes`")
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return formats.read(Path(model))
    content = model.SerializeToString() if isinstance(model, Message) else model
    content = content.read() if isinstance(content, io.RawIOBase | io.BufferedIOBase) else content
    if not isinstance(content, bytes | bytearray | memoryview):
        raise InputError(
            f"this {kind_of(model)} is not a model; give a path, a file's bytes, a file open in binary mode, an "
            "onnx.ModelProto, an edgewise.Model, or a PyTorch module to `edgewise.load(module, example_inputs=x)`"
        )
    return formats.decode(bytes(content))


def is_several(models: object) -> TypeGuard[Iterable[Any]]:
    """A path, bytes, a file and a Sequential can all be iterated too."""
    is_one = isinstance(models, str | bytes | bytearray | memoryview | io.IOBase) or callable(models)
    return isinstance(models, Iterable) and not is_one


def _exported(torch: Any, module: Any, example_inputs: Any) -> bytes:
    """In evaluation mode. The module is left as it was."""
    import onnx

    if example_inputs is None:
        raise InputError(
            f"{type(module).__name__}: a PyTorch module has no shapes; use `edgewise.load(module, example_inputs=x)`"
        )
    modes, file = {each: each.training for each in module.modules()}, io.BytesIO()
    try:
        is_named = isinstance(example_inputs, Mapping)
        named = {name: torch.as_tensor(x) for name, x in example_inputs.items()} if is_named else {}
        given = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs] * (not is_named)
        # The newer exporter needs onnxscript, which PyTorch does not install.
        is_new = bool(importlib.util.find_spec("onnxscript")) and not isinstance(module, torch.jit.ScriptModule)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            tensors, target = tuple(map(torch.as_tensor, given)), None if is_new else file
            program = torch.onnx.export(module.eval(), tensors, target, kwargs=named, dynamo=is_new, verbose=False)
        proto = program.model_proto if is_new else onnx.load_from_string(file.getvalue())
        proto.graph.name = type(module).__name__  # what reports call a model that has no file
        return bytes(proto.SerializeToString())
    except Exception as error:  # the module's own code runs, and may raise anything
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UnsupportedError(
            f"{type(module).__name__}: PyTorch cannot export it to ONNX ({reason}); "
            "check that it runs on the example inputs"
        ) from error
    finally:
        for each, is_training in modes.items():
            each.training = is_training
