"""What can I aim at?"""

from edgewise import devices
from edgewise.files import PathLike


def targets(*names: PathLike) -> tuple[devices.Target, ...]:
    """The targets with these names or files, or by default all the built-in ones."""
    return tuple(map(devices.find_target, names or devices.built_in_names()))
