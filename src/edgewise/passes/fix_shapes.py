"""Give inputs other sizes, and carry the change through the graph."""

from collections.abc import Mapping

from edgewise import ops
from edgewise.errors import InputError
from edgewise.graph import Graph, Model, Shape, TensorType, Value, check_type
from edgewise.passes.resize_input import resize_inputs
from edgewise.system import quoted
from edgewise.units import format_shape


def fix_shapes(graph: Graph, shapes: Mapping[Value, Shape]) -> Graph:
    for value, shape in shapes.items():
        if not (admits(value.type, shape) or _is_another_size(value.type, shape)):
            remedy = "change only the axes marked ?" if value.type.free_axes else "export it again at that size"
            raise InputError(
                f"input '{value.name}' is {describe_shape(value.type)}, so it cannot be {format_shape(shape)}; {remedy}"
            )
        check_type(value.type.reshaped(shape), value.name)
    if all(shape == value.shape and not value.type.is_open for value, shape in shapes.items()):
        return graph
    if not all(admits(value.type, shape) for value, shape in shapes.items()):
        return resize_inputs(graph, shapes)
    return ops.retyped(graph, [v.type.reshaped(shapes[v]) if v in shapes else v.type for v in graph.inputs])


def _is_another_size(tensor: TensorType, shape: Shape) -> bool:
    """Of a picture or a sequence, with the same batch."""
    return len(shape) == len(tensor.shape) > 2 and shape[0] == tensor.shape[0] and min(shape) > 0 and not tensor.is_open


def admits(tensor: TensorType, shape: Shape) -> bool:
    if len(shape) != len(tensor.shape):
        return False
    return all(size == tensor.shape[axis] or (axis in tensor.free_axes and size > 0) for axis, size in enumerate(shape))


def describe_shape(tensor: TensorType) -> str:
    """Such as `?x96x96x3`."""
    return (
        "x".join("?" if axis in tensor.free_axes else str(size) for axis, size in enumerate(tensor.shape)) or "scalar"
    )


def require_sizes(model: Model) -> None:
    """For a job that has no arrays to take them from."""
    for value in model.graph.inputs:
        if value.type.is_open:
            flag = quoted(f"{value.name}={describe_shape(value.type)}")
            raise InputError(f"{model.label}: input '{value.name}' has a dynamic shape; set it with --shape {flag}")
