"""Which inputs of a streaming model are its last run's outputs."""

import re
from collections.abc import Mapping
from dataclasses import replace

from edgewise.errors import InputError, located
from edgewise.formats.usage import noting, usage_of
from edgewise.graph import Graph, Model, Value
from edgewise.units import format_shape

State = Mapping[str, str] | None
"""The names of inputs, with those of the outputs that they are fed from."""
_SIDES = r"serving_default|in(?:put)?s?|out(?:put)?s?|old|new|next|prev(?:ious)?|past|present|updated|init(?:ial)?"
_STATE_WORDS = r"state|cache|hidden|memory|buffer|context|past|^[hc]\d*$"


def with_state(model: Model, state: State) -> Model:
    """With those pairs in its record, or else with the ones that it has. Either way they are checked."""
    if state:
        inputs = {name: model.graph.inputs[i].name for name, i in model.input_aliases.items()}
        signatures = (each for each in model.signatures if each.graph == 0)
        outputs = {name: model.graph.outputs[i].name for each in signatures for name, i in each.outputs.items()}
        named = {inputs.get(name, name): outputs.get(result, result) for name, result in state.items()}
        with located(model.label):
            _links(model.graph, named)
        model = noting(model, replace(usage_of(model), state=named))
    links_of(model)
    return model


def links_of(model: Model) -> dict[int, int]:
    """For each input that is state, the position of its output."""
    state = usage_of(model).state
    with located(model.label):
        return _links(model.graph, state)


def _links(graph: Graph, state: Mapping[str, str]) -> dict[int, int]:
    links: dict[int, int] = {}
    for name, result in state.items():
        i, j = _position(graph.inputs, name, "input"), _position(graph.outputs, result, "output")
        before, after = graph.inputs[i], graph.outputs[j]
        if after.type.is_open or (before.shape, before.dtype) != (after.shape, after.dtype):
            grows = any(before.type.free_axes) or before.rank == after.rank
            remedy = "pair it with an output of its own shape and type"
            remedy += ", or export the model with a state of fixed size" * (grows and before.dtype is after.dtype)
            raise InputError(f"--state {name}={result} pairs {before.type} with {after.type}; {remedy}")
        if j in links.values():
            raise InputError(f"--state feeds output '{result}' to two inputs; give each input an output of its own")
        links[i] = j
    if links and len(links) == len(graph.inputs):
        raise InputError("--state names every input, which leaves none for the data; leave one out")
    return links


def _position(values: list[Value], name: str, side: str) -> int:
    names = [value.name for value in values]
    if name not in names:
        listed = ", ".join(f"'{value.name}' ({format_shape(value.shape)})" for value in values)
        raise InputError(f"--state names the {side} '{name}', which it does not have; choose from {listed}")
    return names.index(name)


def likely_state(graph: Graph) -> dict[str, str]:
    """Pairs of one shape and type, where the output depends on the input and its names or its place suggest state."""
    if len(graph.inputs) < 2 or len(graph.outputs) < 2:
        return {}
    sources: dict[Value, frozenset[Value]] = {value: frozenset([value]) for value in graph.inputs}
    for node in graph.nodes:
        sources |= dict.fromkeys(node.outputs, frozenset().union(*(sources.get(x, ()) for x in node.operands)))
    ranked = sorted(
        (-likeness, i, j)
        for i, x in enumerate(graph.inputs)
        for j, y in enumerate(graph.outputs)
        if (x.dtype, x.shape) == (y.dtype, y.shape) and x in sources.get(y, ()) and len(sources[y]) > 1
        if (likeness := _likeness(x, y, is_first=0 in (i, j)))
    )
    pairs: dict[int, int] = {}
    for _, i, j in ranked:
        if i not in pairs and j not in pairs.values() and len(pairs) + 1 < min(len(graph.inputs), len(graph.outputs)):
            pairs[i] = j
    return {graph.inputs[i].name: graph.outputs[j].name for i, j in sorted(pairs.items())}


def _likeness(x: Value, y: Value, *, is_first: bool) -> int:
    """A model's first input and output are usually its data and its result."""
    ours, theirs = (re.sub(rf"(?<![a-z])(?:{_SIDES})(?![a-z])|[\W_]", "", value.name.lower()) for value in (x, y))
    is_named_state = bool(re.search(_STATE_WORDS, ours))
    return 4 * (ours == theirs != "") + 2 * is_named_state + (not is_first) if is_named_state or not is_first else 0
