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
    """Write the model as TFLite or ONNX, whichever `output`'s suffix names, after verifying it against the source.

    Inputs and outputs take that format's layout (NHWC or NCHW), unless `keep_layout`. If an output's relative error is
    over `tolerance`, such as 0.05 or "5%", nothing is written. The default suits the number format.
    The new file records `pixels`, `mean`, `std` and `bgr`, or else keeps the source's record.
    In TFLite, `recurrent` layers are "fused", a "loop", or by default "unrolled" as far as 256 steps.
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
