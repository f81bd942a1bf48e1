"""The limits, and what a network would cost on the target once it is quantized and fitted."""

import math
import time
from collections.abc import Hashable
from dataclasses import astuple, dataclass, replace

import numpy as np

from edgewise import devices, formats, ops
from edgewise.assessment.advice import Request
from edgewise.assessment.assess import assess_for
from edgewise.assessment.assess_converted import with_any_scales
from edgewise.assessment.standalone import Compiler
from edgewise.compression.network import Network, name_of
from edgewise.conversion.writer import written
from edgewise.devices import Assessment, Toolchain
from edgewise.devices.findings import FrontEndCost
from edgewise.devices.target import EdgeTpuRuntime, MicroRuntime, XcoreRuntime
from edgewise.graph import DType, Graph, Model
from edgewise.quantization.assign_formats import assign_formats
from edgewise.quantization.canonicalize import canonical
from edgewise.quantization.precision import Precision, choose_precision
from edgewise.repairs.loading import repair
from edgewise.tiling.search import shrink

_LEAST_INT4 = 1024
"""Weights of a layer. Fewer would save next to nothing."""
_CHANNEL_BYTES, _COMPILED_CHANNEL_BYTES, _OPERATOR_BYTES = 28, 12, 300
"""Of flash beside the weights: a bias, and TFLite's two scales and zero points; or a multiplier and a shift."""
_PEAK_NORM = 8
_FLASH_MARGIN = 0.005
"""The trained file is not known yet. It is four times as much where a compiler's output depends on the weights."""


@dataclass(frozen=True)
class Cost:
    """As limits, a figure that is None is free."""

    flash_bytes: float | None = None
    ram_bytes: float | None = None
    latency_ms: float | None = None
    macs: float | None = None

    @classmethod
    def of(cls, found: Assessment, macs: int) -> "Cost":
        return cls(found.flash_bytes, found.ram_bytes, found.latency_ms, macs)

    def beside(self, front: FrontEndCost | None) -> "Cost":
        added = (front.flash_bytes, front.ram_bytes, front.latency_ms or 0, 0) if front else (0, 0, 0, 0)
        return Cost(*(own and own + more for own, more in zip(astuple(self), added, strict=True)))

    def shares_of(self, limits: "Cost") -> dict[str, float]:
        return {name: (getattr(self, name) or 0) / limit for name, limit in vars(limits).items() if limit}

    def excess(self, limits: "Cost") -> float:
        """How far it is over them, as a sum of shares. It is negative if there is room to spare in all."""
        overs = [share - 1 for share in self.shares_of(limits).values()]
        return sum(over for over in overs if over > 0) or max(overs, default=-1)


class Budget:
    def __init__(
        self, source: Model, request: Request, toolchain: Toolchain, max_macs: int | None, *, standalone: bool
    ) -> None:
        """`source` lends each form its labels and other metadata."""
        self.source, self.toolchain, self.standalone, target = source, toolchain, standalone, toolchain.target
        self.limits = Cost(target.flash_limit, target.ram_limit, request.spare_ms, max_macs)
        dense = (node.operands[1].type for node in source.graph.nodes if isinstance(node.op, ops.Dense))
        was_whole = any(each.is_quantized and each.quantization and not each.quantization.per_channel for each in dense)
        self.per_tensor_dense = was_whole or isinstance(target.runtime, EdgeTpuRuntime)
        self._measured: dict[Hashable, tuple[Cost, Assessment]] = {}
        self.seconds = 0.0
        """That the last `fitted` took."""

    @property
    def aim(self) -> Cost:
        flash, margin = (
            self.limits.flash_bytes,
            _FLASH_MARGIN * (4 if self.toolchain.target.accelerator or self.standalone else 1),
        )
        return replace(self.limits, flash_bytes=flash and flash * (1 - margin))

    @property
    def multiple(self) -> int:
        """Of channels: a word of int8 for scalar cores and the xcore, and eight for wider vectors and NPUs."""
        runtime = self.toolchain.target.runtime
        is_scalar = isinstance(runtime, MicroRuntime) and runtime.simd != "helium" and runtime.kernels != "esp-nn"
        return 4 if is_scalar or isinstance(runtime, XcoreRuntime) else 8

    def int4_layers(self, network: Network) -> frozenset[str]:
        """Those that the runtime would run with int4 weights. An accelerator takes none."""
        if not isinstance(self.toolchain.target.runtime, MicroRuntime):
            return frozenset()
        graph = assign_formats(network.graph, self.precision(network.graph, frozenset(network.layers))).graph
        layers = (node for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Dense))
        large = (node for node in layers if node.operands[1].type.size >= _LEAST_INT4)
        return frozenset(name_of(node) for node in large if self.standalone or not self.toolchain.is_faulty(node))

    def pays_for_int4(self, network: Network, flash: float | None) -> bool:
        """Whether its kernels' code is small, beside both what must be saved and what is left for the weights."""
        if flash is None or not (layers := self.int4_layers(network)):
            return False
        plain, narrow = self.measured(network)[1], replace(network, int4=layers)
        if self.standalone:
            code = self.measured(narrow)[1].code_bytes - plain.code_bytes
        else:  # without the tiling, which would only take time
            with_it, without = (assess_for(self._drafted(each), self.toolchain.target) for each in (narrow, network))
            code = with_it.code_bytes - without.code_bytes
        return plain.flash_bytes - flash > max(2 * code, 0) and flash - plain.code_bytes > 4 * code

    def canonical(self, network: Network) -> Graph:
        return canonical(network.graph, has_gelu=self.toolchain.is_litert, has_erf=False, forms=())[0]

    def precision(self, graph: Graph, int4: frozenset[str]) -> Precision:
        return choose_precision(graph, DType.INT8, DType.INT8, (), ())._replace(int4=int4)

    def as_file(self, graph: Graph) -> Model:
        return formats.decode(written(self.source, graph, "tflite", keep_layout=True).content)

    def measured(self, network: Network) -> tuple[Cost, Assessment]:
        """Once for each structure, since tiling takes seconds."""
        key = network.int4, tuple(node.outputs[0].shape for node in network.graph.nodes)
        if key not in self._measured:
            self._measured[key] = self.fitted(self._drafted(network))
        return self._measured[key]

    def _drafted(self, network: Network) -> Model:
        """With made-up scales, which change next to nothing."""
        graph = self.canonical(network)
        precision = self.precision(graph, network.int4)
        return self.as_file(with_any_scales(graph, precision, per_tensor_dense=self.per_tensor_dense))

    def fitted(self, model: Model) -> tuple[Cost, Assessment]:
        """Of a quantized model, as `fit` would leave it."""
        start = time.monotonic()
        if self.standalone:
            found = Compiler(model).assess(self.toolchain.target, with_trade_off=False)
        else:
            model = repair(model, self.toolchain)[0]
            if not any(map(self.toolchain.refusal, model.graph.nodes)):
                model = shrink(model, self.toolchain, 1, smallest=False, progress=lambda *_: None).chosen.planned.model
            (found,) = devices.assess(*formats.as_written(model), self.toolchain.target)
        self.seconds = time.monotonic() - start
        return Cost.of(found, sum(map(ops.macs, model.graph.nodes))), found

    def sketched(self, network: Network) -> Cost:
        """In a few milliseconds. Each figure is only in proportion to the true one, and flash leaves out the code."""
        graph = assign_formats(network.graph, self.precision(network.graph, network.int4)).graph
        sketch, layers = self.toolchain.sketch(graph), [n for n in graph.nodes if isinstance(n.op, ops.Weighted)]
        a_channel = _COMPILED_CHANNEL_BYTES if self.standalone else _CHANNEL_BYTES
        is_whole = (isinstance(node.op, ops.Dense) and self.per_tensor_dense for node in layers)
        flash = sum(
            node.layer_operands[1].type.nbytes + (4 if whole else a_channel) * node.output.shape[-1]
            for node, whole in zip(layers, is_whole, strict=True)
        )
        # Not the peak itself, which no single cut lowers where two layers share it.
        live = [sum(x.type.nbytes for x in (*n.operands, *n.outputs) if not x.is_constant) for n in graph.nodes]
        ram = float(np.linalg.norm(np.array(live, float), _PEAK_NORM)) + sketch.persistent * (not self.standalone)
        return Cost(flash + _OPERATOR_BYTES * len(graph.nodes), ram, sketch.cycles, network.macs)


class Gauge:
    """The excess over some limits, from sketches that are scaled to the last network that was measured."""

    def __init__(self, budget: Budget, limits: Cost) -> None:
        self.budget, self.limits, self.cost = budget, limits, Cost()
        self._gains, self._code = [1.0] * 4, 0

    def measure(self, network: Network) -> float:
        self.cost, found = self.budget.measured(network)
        self._code = found.code_bytes
        own = replace(self.cost, flash_bytes=found.flash_bytes - found.code_bytes)
        self._gains = [
            (true or 0) / (quick or math.inf)
            for true, quick in zip(astuple(own), astuple(self.budget.sketched(network)), strict=True)
        ]
        return self.cost.excess(self.limits)

    def __call__(self, network: Network) -> float:
        flash, *others = (
            gain * quick for gain, quick in zip(self._gains, astuple(self.budget.sketched(network)), strict=True)
        )
        return Cost(flash + self._code, *others).excess(self.limits)
