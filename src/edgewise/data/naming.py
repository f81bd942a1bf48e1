"""What the names of a data set's folders and arrays mean. Nothing is paired by its position among named arrays."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from edgewise.errors import InputError

Split = Literal["train", "val", "test"]
Use = Literal["calibrate", "train", "validate", "evaluate"]

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("training", "train"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "eval", "dev"), "val"),
    **dict.fromkeys(("testing", "test"), "test"),
}
_SPLIT = f"({'|'.join(_SPLITS)})(?:set)?"
_INPUTS = ("x", "xs", "image", "images", "img", "imgs", "input", "inputs", "data", "features", "samples")
_TARGETS = ("y", "ys", "label", "labels", "target", "targets", "mask", "masks", "output", "outputs")


class Keys(NamedTuple):
    inputs: list[str]
    targets: list[str]


def split_named(name: str) -> Split | None:
    found = re.fullmatch(_SPLIT, _plain(name))
    return _SPLITS[found[1]] if found else None


def chosen_splits(found: Collection[Split], use: Use) -> list[Split]:
    """Training takes `val` too, to stop early. It leaves `test` for `evaluate`."""
    orders: dict[Use, tuple[Split, ...]] = {"evaluate": ("test", "val", "train"), "validate": ("val", "test", "train")}
    order = orders.get(use, ("train", "val", "test"))
    first = next(split for split in order if split in found)
    return ["train", "val"] if use == "train" and first == "train" and "val" in found else [first]


def paired(
    keys: Sequence[str], inputs: Sequence[str], outputs: Sequence[str], aliases: Mapping[str, int]
) -> dict[Split, Keys]:
    """For each split, the keys for the model's inputs and outputs. Those that name no split count as `train`."""
    if keys and all(re.fullmatch(r"arr_\d{1,9}", key) for key in keys) and not set(keys) & set(inputs):
        ordered, count = sorted(keys, key=lambda key: int(key[4:])), len(inputs)
        if len(ordered) < count or (outputs and len(ordered) > count + len(outputs)):
            raise _unclear(keys, inputs)
        return {"train": Keys(ordered[:count], ordered[count:] if outputs else [])}
    own = {_plain(name) for name in (*inputs, *outputs, *aliases)}
    groups: dict[Split | None, dict[str, str]] = {}
    for key in keys:
        split, stem = _parsed(key, own)
        groups.setdefault(split, {})[key] = stem
    given = [[name, *(alias for alias, at in aliases.items() if at == i)] for i, name in enumerate(inputs)]
    found: dict[Split, Keys] = {}
    for split, stems in groups.items():
        taken = _matched(stems, given, _INPUTS)
        unknown = [key for key, stem in stems.items() if stem not in _TARGETS and key not in outputs]
        if not taken and len(inputs) == len(unknown) == 1 and (split or len(groups) == 1):
            taken = unknown  # it can be nothing else
        if taken and (split or "train") in found:
            raise _unclear(keys, inputs)
        if taken:
            others = {key: stem for key, stem in stems.items() if key not in taken}
            targets = _matched(others, [[name] for name in outputs], _TARGETS, is_partial=True) if outputs else []
            found[split or "train"] = Keys(taken, targets)
    if not found:
        raise _unclear(keys, inputs)
    return found


def _parsed(key: str, own: Collection[str]) -> tuple[Split | None, str]:
    """X_test, testX and test_images have a split, and `interval` has none."""
    plain = _plain(key)
    if plain not in own:
        for pattern, split, stem in ((f"{_SPLIT}(.*)", 1, 2), (f"(.*?){_SPLIT}", 2, 1)):
            if (found := re.fullmatch(pattern, plain)) and found[stem] in (*own, *_INPUTS, *_TARGETS, ""):
                return _SPLITS[found[split]], found[stem]
    return None, plain


def _matched(
    stems: Mapping[str, str], names: Sequence[Sequence[str]], usual: Sequence[str], *, is_partial: bool = False
) -> list[str]:
    """A key for each tensor, which may have several names: by one of those, or by a usual word."""

    def only(found: Iterable[str]) -> str | None:
        keys = [*found]
        if len(keys) > 1:
            raise InputError(f"the arrays '{keys[0]}' and '{keys[1]}' could each be the one that is meant; keep one")
        return keys[0] if keys else None

    own = [
        next((name for name in each if name in stems), None)
        or only(key for key, stem in stems.items() if stem and stem in map(_plain, each))
        for each in names
    ]
    if any(own):
        return [key for key in own if key] if (all(own) and len(set(own)) == len(own)) or is_partial else []
    if len(names) > 1:  # x1 and x2 state their order
        numbered = sorted(
            (int(found[2]), key)
            for key, stem in stems.items()
            if (found := re.fullmatch(r"(\D+)(\d{1,9})", stem)) and found[1] in usual
        )
        if len(numbered) == len(dict(numbered)) == len(names):
            return [key for _, key in numbered]
    key = only(key for key, stem in stems.items() if stem in usual) if len(names) == 1 or is_partial else None
    return [key] if key else []


def _plain(name: str) -> str:
    """Without case, separators, or what TensorFlow's converter puts around a name."""
    return re.sub(r"^serving_default_|:0$|[\W_]", "", name.casefold())


def _unclear(keys: Sequence[str], inputs: Sequence[str]) -> InputError:
    names = "x" if len(inputs) == 1 else "after those"
    return InputError(
        f"it holds {list(keys)}, but the model takes {list(inputs)}; name the inputs {names}, and any labels y"
    )
