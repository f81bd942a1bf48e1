"""A layer's parameters, as plain options and weights."""

from typing import Any

from edgewise.formats.coreml.schema import Message, enum_name, is_message


def separate(params: Message) -> tuple[dict[str, Any], dict[str, Message]]:
    """The options by their native names, defaults included; and the weights that are present, by path.

    Of a choice of fields only the chosen one appears. Enumerations are names, and nested networks are left out.
    """
    weights: dict[str, Message] = {}

    def plain(held: Any, path: str) -> Any:
        if isinstance(held, str | bytes | int | float):
            return held
        if hasattr(held, "keys"):
            return {key: plain(held[key], f"{path}{key}.") for key in sorted(held)}
        if not is_message(held):
            return tuple(plain(each, f"{path}{position}.") for position, each in enumerate(held))
        options = {}
        for field in held.DESCRIPTOR.fields:
            name, kind = field.name, field.message_type and field.message_type.name
            if kind == "NeuralNetwork" or (field.containing_oneof and not held.HasField(name)):
                continue
            child = getattr(held, name)
            if kind == "WeightParams":
                listed = {name: child} if is_message(child) else {f"{name}.{i}": each for i, each in enumerate(child)}
                weights.update({path + key: each for key, each in listed.items() if _holds_elements(each)})
            else:
                options[name] = enum_name(held, name) if field.enum_type else plain(child, f"{path}{name}.")
        return options

    return plain(params, ""), weights


def _holds_elements(weight: Message) -> bool:
    return any(field.name.endswith("Value") for field, _ in weight.ListFields())
