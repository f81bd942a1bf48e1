"""Write a model in another format."""

from collections.abc import Sequence
from pathlib import Path

from edgewise.conversion.converter import Conversion, converted
from edgewise.conversion.writer import format_named_by
from edgewise.data.preprocessing import PixelFormat, Pixels
from edgewise.files import PathLike, check_output, write_file
from edgewise.formats.preprocessing import pixel_format
from edgewise.jobs.front_ends import FeaturesLike, listening
from edgewise.jobs.load import ModelLike, as_model
from edgewise.passes.recurrence import forms_named
from edgewise.units import parse_tolerance


def convert(
    model: ModelLike,
    output: PathLike,
    *,
    keep_layout: bool = False,
    recurrent: str | None = None,
    tolerance: float | str | None = None,
    pixels: Pixels = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    bgr: bool = False,
    features: FeaturesLike = None,
) -> Conversion:
    """Write a model in another format, after verifying it against the source.

    Args:
        model: A path, or anything else that `load` takes.
        output: A .tflite or an .onnx file.
        keep_layout: Keep the inputs and outputs in the source's layout (NCHW or NHWC).
        recurrent: The form of LSTMs and GRUs in TFLite: "fused", "loop", or by default "unrolled" as far as 256 steps.
        tolerance: Nothing is written if an output's relative error is over this, as 0.05 or "5%". The default suits the
            number format.
        pixels, mean, std, bgr, features: The preprocessing that the new file is to record. By default it keeps the
            source's.
    """
    source, path = as_model(model), Path(output)
    format, limit = format_named_by(path), parse_tolerance(tolerance)
    check_output(path, source.path)
    source = listening(source, features) if features or format == "tflite" else source
    given = pixel_format(source, pixels, mean, std, bgr) if PixelFormat(pixels, mean, std, bgr).is_given else None
    content, result = converted(
        source, format, path, keep_layout=keep_layout, tolerance=limit, given=given, forms=forms_named(recurrent)
    )
    write_file(path, content)
    return result
