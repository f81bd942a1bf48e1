"""A model of TFLite Micro: what it runs, and the arena that it asks for."""

from edgewise.devices.micro.arena import ALIGNMENT, Arena, replay
from edgewise.devices.micro.catalogue import Catalogue, catalogue
from edgewise.devices.micro.support import refusal

__all__ = ["ALIGNMENT", "Arena", "Catalogue", "catalogue", "refusal", "replay"]
