"""Pictures as input tensors."""

import io
import warnings
from pathlib import Path

import numpy as np

from edgewise.data.preprocessing import PixelFormat, Pixels as Pixels
from edgewise.errors import InputError
from edgewise.graph import Array, DType, TensorType
from edgewise.ops.common import store

_MODES = {1: "L", 3: "RGB"}


def decode_picture(content: bytes, tensor: TensorType, format: PixelFormat | None = None) -> Array:
    """Preprocessed, and in the tensor's shape and number format."""
    format, picture = format or PixelFormat(), picture_type(tensor)
    levels = picture_levels(content, picture, format.declared)
    reals = format.resolve(tensor).apply(levels, channel_axis(picture, format.declared))
    return as_stored(reals.reshape(tensor.shape), tensor)


def picture_levels(content: bytes, tensor: TensorType, colors: str | None = None) -> Array:
    """Upright, red first, and resized to the tensor. `colors` is the color space that the model declares, if it does.

    Black is 0 and white is 255. A picture of 16 bits, or of floats from 0 to 1, keeps its finer steps as fractions.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"):  # of odd EXIF records and palettes, which do no harm here
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            height, width, channels, is_planar = picture_shape(tensor, colors)
            if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion would clip these to 255
                gray = _resized(_deep_levels(np.asarray(image)), height, width)
                levels = np.repeat(gray[..., None], channels, -1)
            else:
                levels = np.asarray(image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR))
    except UnidentifiedImageError:
        raise InputError("this is not an .npz, an .npy or a picture; give one of those") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"the picture cannot be read ({error}); save it again as PNG or JPEG") from None
    levels = levels.reshape(1, height, width, channels)
    return levels.transpose(0, 3, 1, 2) if is_planar else levels


def _deep_levels(elements: Array) -> Array:
    if elements.dtype.kind == "f":
        return np.asarray(elements * 255, np.float32)
    if elements.min() < 0 or elements.max() > 65535:
        raise InputError("its values are outside 0 to 65535, so white is unknown; save it with 16 bits, or as an .npy")
    return np.asarray(elements / 257, np.float32)


def _resized(plane: Array, height: int, width: int) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR))


def resized_array(picture: Array, tensor: TensorType, colors: str | None = None) -> Array | None:
    """In the tensor's shape and the array's type. None unless the array, with no axis of 1, is a picture like it."""
    if not takes_pictures(tensor):
        return None
    height, width, channels, is_planar = picture_shape(tensor, colors)
    if channels == 1 and picture.ndim == 2:
        planes = picture[None]
    elif picture.ndim == 3 and channels in picture.shape[::2]:
        planes = np.moveaxis(picture, -1, 0) if picture.shape[-1] == channels else picture
    else:
        return None
    kind = np.uint8 if picture.dtype == np.uint8 else np.float32
    resized = np.stack([_resized(plane.astype(kind), height, width) for plane in planes], 0 if is_planar else -1)
    return (resized if picture.dtype.kind == "f" else np.rint(resized)).astype(picture.dtype)[None]


def looks_like_picture(path: Path) -> bool:
    """By its first bytes."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            if path.is_file():
                Image.open(path).close()
                return True
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        pass
    return False


def takes_pictures(tensor: TensorType) -> bool:
    return len(tensor.shape) == 4 and tensor.shape[0] == 1 and tensor.size > 0 and bool({*tensor.shape[1::2]} & {1, 3})


def picture_shape(tensor: TensorType, colors: str | None = None) -> tuple[int, int, int, bool]:
    """The height, width and channels, and whether the channels come first, as they do in a declared image."""
    if not takes_pictures(tensor):
        raise InputError(f"this is a picture, but the model takes {tensor}; give an .npy of that shape")
    _, first, middle, last = tensor.shape
    return (first, middle, last, False) if last in _MODES and not colors else (middle, last, first, True)


def picture_type(tensor: TensorType) -> TensorType:
    """An input's shape as a batch of one, for models whose input has no batch axis."""
    shape = tensor.shape
    return TensorType(DType.UINT8, (1, *shape)) if len(shape) == 3 and shape[0] > 1 else tensor


def channel_axis(tensor: TensorType, colors: str | None = None) -> int:
    """Counted from the end."""
    return -3 if takes_pictures(tensor) and picture_shape(tensor, colors)[3] else -1


def as_stored(reals: Array, tensor: TensorType) -> Array:
    """In the tensor's number format. Plain integers are rounded."""
    is_rounded = tensor.dtype.is_integer and not tensor.is_quantized and reals.dtype.kind == "f"
    return store(np.clip(np.rint(reals), *tensor.dtype.limits) if is_rounded else reals, tensor)


def upright_sizes(content: bytes) -> set[tuple[int, int]]:
    """A picture's width and height as it is shown, and as it is stored."""
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(content))
        return {image.size, ImageOps.exif_transpose(image).size if image.getexif() else image.size}
