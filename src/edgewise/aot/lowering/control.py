"""Variables, branches and loops. The steps of a subgraph go among the others, between steps that open and close it."""

from collections.abc import Hashable, Sequence

import numpy as np

from edgewise import ops
from edgewise.aot.code import Builder
from edgewise.aot.kernels import moves
from edgewise.aot.lowering.context import Lowering, lowers, refusal
from edgewise.aot.lowering.movement import copy
from edgewise.aot.scheduling.steps import Buffer, Emit, Form, Layer, Port, Site, Step
from edgewise.graph import DType, Graph, Node, Value
from edgewise.ops.interpreter import initial_state
from edgewise.ops.semantics import turns
from edgewise.passes import normalize


@lowers(ops.CallOnce)
def call_once(op: ops.CallOnce, node: Node, lowering: Lowering) -> None:
    """It runs now, and a reset gives the variables what it stored."""
    if any(isinstance(key, tuple) for key in lowering.buffers):
        raise refusal(why=" after a variable has been used")
    op.execute(lowering.runtime, node)


@lowers(ops.VariableHandle)
def handle(op: ops.VariableHandle, node: Node, lowering: Lowering) -> None:
    lowering.handles[node.output] = op.container or b"", op.shared_name


def _variable(lowering: Lowering, handle: Value, x: Value) -> Buffer:
    key: Hashable = lowering.handles[handle]
    stored = lowering.runtime.memory.get(lowering.runtime.memory.get(key, key))
    initial = bytes(x.type.nbytes) if stored is None else stored.tobytes()
    variable = lowering.buffers.setdefault(key, Buffer(x.name, len(initial), initial=initial))
    if variable.size != x.type.nbytes:
        raise refusal(why=", since the variable changes its size")
    return variable


@lowers(ops.ReadVariable)
def read(op: ops.ReadVariable, node: Node, lowering: Lowering) -> None:
    copy(lowering, _variable(lowering, node.operands[0], node.output), lowering.buffer(node.output))


@lowers(ops.AssignVariable)
def assign(op: ops.AssignVariable, node: Node, lowering: Lowering) -> None:
    copy(lowering, lowering.buffer(node.operands[1]), _variable(lowering, *node.operands))


def _called(lowering: Lowering, graph: Graph, arguments: Sequence[Value]) -> list[Buffer]:
    """With fresh values, since a subgraph may be called from several places."""
    fresh = {v: Value(v.type, v.name) for v in graph.mentioned() if not (v.is_constant or v.is_state)}
    for parameter, argument in zip(graph.inputs, arguments, strict=True):
        if argument.dtype is DType.RESOURCE:
            lowering.handles[fresh[parameter]] = lowering.handles[argument]
        elif argument.shape != parameter.shape and argument.type.size != parameter.type.size:
            raise refusal(why=", since its shapes are known only at run time")
        elif argument.data is not None:
            fresh[parameter].data = argument.data.reshape(parameter.shape)
        else:
            lowering.buffers[fresh[parameter]] = lowering.buffer(argument)
    lowering.run(inner := normalize(graph.substituted(fresh)))
    return [Buffer("", 0) if v.dtype is DType.RESOURCE else lowering.buffer(v) for v in inner.outputs]


def _mark(lowering: Lowering, layer: Layer, emit: Emit, reads: Sequence[Buffer] = ()) -> None:
    lowering.steps.append(Step(layer, [*map(Port, reads)], [], Form(emit)))


def _store(lowering: Lowering, results: Sequence[Buffer], targets: Sequence[Buffer]) -> None:
    """A result may be another's target, so such a one is set aside first."""
    moved = [(source, target) for source, target in zip(results, targets, strict=True) if source is not target]
    if any(source.size != target.size for source, target in moved):
        raise refusal(why=", since its shapes are known only at run time")
    aside = {source: Buffer(source.name, source.size) for source, _ in moved if source in targets}
    for source, target in (*aside.items(), *((aside.get(source, source), target) for source, target in moved)):
        copy(lowering, source, target)


@lowers(ops.If)
def branch(op: ops.If, node: Node, lowering: Lowering) -> None:
    """The counts take in both branches, so they are upper bounds."""
    (flag, *arguments), layer, outputs = node.operands, lowering.layers[-1], [*map(lowering.buffer, node.outputs)]
    _mark(
        lowering,
        layer,
        lambda f, site: f.begin_if(f.load(DType.BOOL, site.reads[0]), "!=", 0, 1),
        [lowering.buffer(flag)],
    )
    _store(lowering, _called(lowering, node.subgraphs[0], arguments), outputs)
    _mark(lowering, layer, lambda f, site: f.otherwise(1))
    _store(lowering, _called(lowering, node.subgraphs[1], arguments), outputs)
    _mark(lowering, lowering.layers[-1], lambda f, site: f.end_if(), outputs)


@lowers(ops.While)
def loop(op: ops.While, node: Node, lowering: Lowering) -> None:
    (condition, body), layer = node.subgraphs, lowering.layers[-1]
    changes = [result is not given for given, result in zip(body.inputs, body.outputs, strict=True)]
    carried = [
        out if is_changed else x for x, out, is_changed in zip(node.operands, node.outputs, changes, strict=True)
    ]
    for x, out, is_changed in zip(node.operands, node.outputs, changes, strict=True):
        if x.dtype is DType.RESOURCE:
            lowering.handles[out] = lowering.handles[x]
        elif is_changed:
            copy(lowering, lowering.buffer(x), lowering.buffer(out))
        else:
            lowering.buffers[out] = lowering.buffer(x)
    _mark(lowering, layer, lambda f, site: f.begin_while(max(turns(node) or 1, 1)))
    flag = _called(lowering, condition, carried)
    _mark(lowering, layer, lambda f, site: f.break_if(f.load(DType.BOOL, site.reads[0]), "==", 0), flag)
    results = [
        result for result, is_changed in zip(_called(lowering, body, carried), changes, strict=True) if is_changed
    ]
    _store(
        lowering, results, [lowering.buffer(x) for x, is_changed in zip(carried, changes, strict=True) if is_changed]
    )
    # What the next turn needs must last to the end of this one.
    kept = [lowering.buffer(x) for x in carried if x.dtype is not DType.RESOURCE and x.data is None]
    _mark(lowering, lowering.layers[-1], lambda f, site: f.end_while(), kept)


@lowers(ops.CircularBuffer)
def circular_buffer(op: ops.CircularBuffer, node: Node, lowering: Lowering) -> None:
    """As the reference has it: until a buffer is ready, later layers see what they saw last, and later buffers wait."""
    (x,), out = node.operands, node.outputs[0]
    frame, size, period = x.type.nbytes, out.type.nbytes, op.frames_between
    frames, released = (Buffer(out.name, size, initial=initial_state(out).tobytes()) for _ in range(2))
    count, earlier = Buffer("count", 4, initial=bytes(4)), list(lowering.waiting)
    waits = period > 1 and not op.reports_readiness
    lowering.waiting += [count] * waits

    def emit(f: Builder, site: Site) -> None:
        (latest, *counts), (history, counter, shown, *flags) = site.reads, site.writes
        with f.when(sum((f.load(DType.INT32, each) for each in counts), f.copy(0)), "==", 0, 1):
            moves.copy_bytes(f, history, history + frame, size - frame, np.gcd(frame, 4).item())
            moves.copy_bytes(f, history + (size - frame), latest, frame, np.gcd(frame, 4).item())
            f.store(DType.INT32, counter, 0, (f.load(DType.INT32, counter) + 1) % period)
        with f.when(f.load(DType.INT32, counter) * waits, "==", 0, 1):
            moves.copy_bytes(f, shown, history, size, 4)
        for flag in flags:
            f.store(DType.BOOL, flag, 0, f.test(f.load(DType.INT32, counter), "==", 0))

    lowering.buffers[out] = released
    writes = [frames, count, released, *map(lowering.buffer, node.outputs[1:])]
    lowering.add([lowering.port(x), *map(Port, earlier)], [*map(Port, writes)], Form(emit))
