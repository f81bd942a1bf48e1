"""Pictures as input tensors."""

import io
import warnings

import numpy as np

from edgewise.errors import InputError
from edgewise.graph import Array, TensorType
from edgewise.ops.common import quantize

_MODES = {1: "L", 3: "RGB"}


def decode_picture(content: bytes, tensor: TensorType, pixels: tuple[float, float] | None = None) -> Array:
    """Upright, and resized to the tensor. `pixels` gives the real values of black and of white.

    By default pixels span an integer tensor's whole range, and 0 to 1 in a float one.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    except UnidentifiedImageError:
        raise InputError("this is not an .npz, an .npy or a picture; give one of those") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"the picture cannot be read ({error}); save it again as PNG or JPEG") from None
    height, width, channels, is_planar = picture_shape(tensor)
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255 instead of scaling them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    unit = np.asarray(resized).reshape(1, height, width, channels) / 255
    return scale_pixels(unit.transpose(0, 3, 1, 2) if is_planar else unit, tensor, pixels)


def picture_shape(tensor: TensorType) -> tuple[int, int, int, bool]:
    if len(tensor.shape) == 4 and tensor.shape[0] == 1 and tensor.size:
        if tensor.shape[3] in _MODES:
            return tensor.shape[1], tensor.shape[2], tensor.shape[3], False
        if tensor.shape[1] in _MODES:
            return tensor.shape[2], tensor.shape[3], tensor.shape[1], True
    raise InputError(f"this is a picture, but the model takes {tensor}; give an .npy of that shape")


def scale_pixels(unit: Array, tensor: TensorType, pixels: tuple[float, float] | None) -> Array:
    black, white = pixels or (tensor.dtype.limits if tensor.dtype.is_integer else (0, 1))
    values = unit * (white - black) + black
    if pixels and tensor.is_quantized:
        return quantize(values, tensor)
    if tensor.dtype.is_integer:
        values = np.clip(np.round(values), *tensor.dtype.limits)
    return np.ascontiguousarray(values, tensor.dtype.numpy)
