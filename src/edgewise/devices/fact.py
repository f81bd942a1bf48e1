"""What every figure and rule about a device carries."""

from typing import Literal

import msgspec

Basis = Literal["documented", "measured", "inferred"]


class Fact(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    basis: Basis = "inferred"
    source: str = ""
