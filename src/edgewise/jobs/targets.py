"""List the targets."""

import msgspec

from edgewise import devices
from edgewise.devices.target import EngineRuntime
from edgewise.files import PathLike
from edgewise.results import Result


class Targets(Result, tuple[devices.Target, ...]):
    are_named = False
    """Their report then has each one's figures and sources."""


def targets(*names: PathLike) -> Targets:
    """List devices.

    Args:
        names: Names of built-in targets, or paths of TOML files. By default, all the built-in ones.

    Returns:
        A tuple of targets.
    """
    found = Targets(map(resolve, names) if names else map(devices.find_target, devices.built_in_names()))
    found.are_named = bool(names)
    return found


def resolve(name: PathLike | devices.Target) -> devices.Target:
    """As `find_target`, and a target that stands for this machine is handed its measurements."""
    target = devices.find_target(name)
    if not isinstance(target.runtime, EngineRuntime) or target.runtime.flops is not None:
        return target
    from edgewise.benchmark.roofline import host_roofline

    limits = host_roofline()
    rates = {name: int(getattr(limits, name)) for name in ("flops", "integer_ops", "bandwidth")}
    return msgspec.structs.replace(target, runtime=msgspec.structs.replace(target.runtime, **rates))
