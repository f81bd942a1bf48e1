"""The C and C++ files that put a TFLite model into firmware built on TFLite Micro."""

from edgewise.formats.firmware.detector import Decoder
from edgewise.formats.firmware.features import FeatureCode, feature_code
from edgewise.formats.firmware.pixels import PixelTables, pixel_tables
from edgewise.formats.firmware.sources import (
    CMAKE_LISTS,
    FLOAT_TOLERANCE,
    MARK,
    Firmware,
    SelfTest,
    file_names,
    notice,
    render,
    sources,
)
from edgewise.formats.firmware.text import identifier

__all__ = [
    "CMAKE_LISTS",
    "FLOAT_TOLERANCE",
    "MARK",
    "Decoder",
    "FeatureCode",
    "Firmware",
    "PixelTables",
    "SelfTest",
    "feature_code",
    "file_names",
    "identifier",
    "notice",
    "pixel_tables",
    "render",
    "sources",
]
