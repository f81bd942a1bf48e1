"""The state of a lowering, and what its rules share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from edgewise import ops
from edgewise.aot.code import Builder, Constant, Core, Var
from edgewise.aot.lowering.tables import stored_forms, tabulated
from edgewise.aot.scheduling.steps import Buffer, Emit, Form, Layer, Port, Site, Step, row_pointers
from edgewise.errors import UnsupportedError, located
from edgewise.graph import Array, DType, Graph, Node, Operator, TensorType, Value
from edgewise.ops.control import Procedure
from edgewise.ops.interpreter import initial_state
from edgewise.ops.semantics import needs_run
from edgewise.ops.window import WindowAxis
from edgewise.passes.editing import sole_readers
from edgewise.units import format_shape

_Rule = TypeVar("_Rule", bound=Callable[[Any, Node, "Lowering"], None])
_RULES: dict[type[Operator], Callable[[Any, Node, "Lowering"], None]] = {}
_STORABLE = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32")


def lowers(*kinds: type[Operator]) -> Callable[[_Rule], _Rule]:
    """Registers the rule for these operators, and for those of their subclasses that have none of their own."""

    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def refusal(*values: Value, why: str = "") -> UnsupportedError:
    formats = " and ".join(dict.fromkeys(("quantized " * v.type.is_quantized) + v.dtype for v in values))
    return UnsupportedError(f"the standalone compiler has no kernel for it{f' in {formats}' * bool(values)}{why}")


def height_of(tensor: TensorType) -> int:
    """The rows in which it can be streamed."""
    return tensor.shape[1] if len(tensor.shape) > 2 and tensor.shape[0] == 1 else 1


def each_row(height: int) -> WindowAxis:
    return WindowAxis(height, height)


class Lowering:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.steps: list[Step] = []
        self.layers: list[Layer] = []
        self.buffers: dict[Hashable, Buffer] = {}
        """Of values, and of variables."""
        self.handles: dict[Value, Hashable] = {}
        self.stored: dict[Value, Value] = {}
        """The values that are kept as uint8 instead of int8."""
        self.runtime = ops.Interpreter()
        """It runs what initializes the variables."""
        self.readers: dict[Value, Node] = {}
        self.absorbed: set[Node] = set()
        self._position: int | None = None
        self.waiting: list[Buffer] = []
        """The counts of the circular buffers that can hold up later ones."""

    def run(self, graph: Graph) -> None:
        """The graph has been normalized, and its inputs have their buffers."""
        for node in graph.nodes:
            with located(node):
                if node.op.is_defined and (node.is_open or (not isinstance(node.op, Procedure) and needs_run(node))):
                    raise refusal(why=", since its shapes are known only at run time")
        graph, is_main = tabulated(graph), self._position is None
        self.stored |= (forms := stored_forms(graph, self.core))
        graph, outside = graph.substituted(forms), self.readers
        self.readers = sole_readers(graph)
        for node in (node for node in graph.nodes if node not in self.absorbed):
            self._position = node.origin.index if node.origin and is_main else self._position
            with located(node):
                rule = next((_RULES[kind] for kind in type(node.op).__mro__ if kind in _RULES), None)
                if rule is None:
                    raise refusal()
                if node.outputs and not node.has_effects and not any(value.type.size for value in node.outputs):
                    continue
                self.layers.append(Layer(len(self.layers), _label(node), self._position))
                rule(node.op, node, self)
                if not self.steps or self.steps[-1].layer.number < len(self.layers) - 1:
                    self.layers.pop()
        self.readers = outside

    def absorb(self, node: Node) -> None:
        """The current layer does this later node's work too."""
        self.absorbed.add(node)
        self.layers[-1] = self.layers[-1]._replace(label=f"{self.layers[-1].label} + {node.kind}")

    def buffer(self, value: Value) -> Buffer:
        if value not in self.buffers:
            if value.dtype not in _STORABLE:
                raise refusal(value)
            if value.is_constant and not value.is_state:
                self.buffers[value] = self.constant(value.array)
            else:
                initial = initial_state(value).tobytes() if value.is_state else None
                self.buffers[value] = Buffer(
                    value.name, value.type.nbytes, None, initial, max(value.dtype.bits // 8, 4)
                )
        return self.buffers[value]

    def constant(self, array: Array) -> Buffer:
        return Buffer("", array.nbytes, Constant(array.tobytes() + bytes(self.core.overread), "constant"))

    def port(self, value: Value, rows: WindowAxis | None = None) -> Port:
        return Port(self.buffer(value), rows)

    def add(
        self,
        reads: Sequence[Port],
        writes: Sequence[Port],
        whole: Form | None,
        by_row: Form | None = None,
        rows: int = 1,
    ) -> None:
        self.steps.append(Step(self.layers[-1], reads, writes, whole, by_row, rows))

    def add_whole(self, reads: Sequence[Value], writes: Sequence[Value], emit: Emit, scratch: int = 0) -> None:
        """A step that may use any part of them at any time."""
        self.add([*map(self.port, reads)], [*map(self.port, writes)], Form(emit, scratch))

    def add_rows(self, reads: Sequence[Port], out: Value, form: Form, batch: int, rows: int) -> None:
        """A step that has only a form for one row. The ports' rows are those of one sample."""
        write = self.port(out, each_row(rows))
        if batch == 1:
            self.add(reads, [write], None, form, rows)
            return

        def emit(f: Builder, site: Site) -> None:
            for sample in f.count(batch, "sample"):
                for y in f.count(rows, "y"):
                    pointers: list[Var] = []
                    for port, base in zip((*reads, write), (*site.reads, *site.writes), strict=True):
                        one = port._replace(buffer=Buffer("", port.buffer.size // batch))
                        pointers += row_pointers(f, one, base + sample * one.buffer.size, y)
                    form.emit(f, Site(pointers[:-1], pointers[-1:], site.scratch, y))

        self.add([Port(port.buffer) for port in reads], [Port(write.buffer)], Form(emit, form.scratch))


def temporary(dtype: DType, *shape: int) -> Value:
    return Value(TensorType(dtype, shape))


def _label(node: Node) -> str:
    position = f"{node.origin.index} " if node.origin else ""
    return f"{position}{node.kind}{f' to {format_shape(node.outputs[0].shape)}' if node.outputs else ''}"
