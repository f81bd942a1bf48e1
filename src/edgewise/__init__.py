"""Check that a neural network fits a small device, repair it, and prove the repair.

The names in `__all__`, and the operators in `edgewise.ops`, are the public interface. Each is imported when first
used, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgewise.data.front_ends import Features
    from edgewise.engine import Engine
    from edgewise.errors import EdgewiseError
    from edgewise.graph import Model, Quantization
    from edgewise.jobs.bench import bench
    from edgewise.jobs.check import check
    from edgewise.jobs.compare import compare
    from edgewise.jobs.compress import compress
    from edgewise.jobs.convert import convert
    from edgewise.jobs.demo import demo
    from edgewise.jobs.doctor import doctor
    from edgewise.jobs.evaluate import evaluate
    from edgewise.jobs.export import export
    from edgewise.jobs.fit import fit
    from edgewise.jobs.load import load, save
    from edgewise.jobs.quantize import quantize
    from edgewise.jobs.run import compile, run
    from edgewise.jobs.split import Pipeline, split
    from edgewise.jobs.targets import targets
    from edgewise.jobs.train import train
    from edgewise.ops import Builder
    from edgewise.training import Trainer

__all__ = [
    "Builder",
    "EdgewiseError",
    "Engine",
    "Features",
    "Model",
    "Pipeline",
    "Quantization",
    "Trainer",
    "bench",
    "check",
    "compare",
    "compile",
    "compress",
    "convert",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "fit",
    "load",
    "quantize",
    "run",
    "save",
    "split",
    "targets",
    "train",
]

_HOMES = {
    "Builder": "ops",
    "EdgewiseError": "errors",
    "Engine": "engine",
    "Features": "data.front_ends",
    "Model": "graph",
    "Pipeline": "jobs.split",
    "Quantization": "graph",
    "Trainer": "training",
    "compile": "jobs.run",
    "save": "jobs.load",
}
"""Every other name is a job, in the module of its own name."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'edgewise' has no attribute '{name}'")
        found = getattr(importlib.import_module(f"edgewise.{_HOMES.get(name, f'jobs.{name}')}"), name)
        if not isinstance(found, type):
            from edgewise.arguments import explaining_types
            from edgewise.errors import system_errors

            found = system_errors()(explaining_types(found))  # a full disk is an EdgewiseError too, in every job
            found.__module__ = __name__  # where pickle finds it
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return __all__
