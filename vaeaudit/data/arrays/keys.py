"""Find the inputs and their labels among the named arrays of a file."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vaeaudit.data.source import Request, listed
from vaeaudit.errors import InputError

# Names of inputs, which need no proof: ours, then those of Keras and MedMNIST.
_USUAL = ("images", "inputs", "data", "x", "x_test", "test_images")
_LABEL_WORDS = {"labels", "label", "y", "targets", "target", "classes", "class"}
_SPLIT_WORDS = {"testing": "test", "valid": "val", "validation": "val", "training": "train"}
_SPLITS = ("test", "val", "train")

Shapes = Mapping[str, Sequence[int]]


def choose_arrays(
    shapes: Shapes, path: Path, request: Request
) -> tuple[str, str | None, list[str]]:
    """Return the key of the inputs, that of their labels, and a note if others are left out."""
    typed, comma, labels = (request.key or "").partition(",")
    for key in (typed, labels):
        if key and key not in shapes:
            raise InputError(f"{path} has no array {key!r}. Choose from: {listed([*shapes], 20)}.")
    found = [typed] if typed else input_keys(shapes, request)
    if len(found) != 1:
        shown = ", ".join(f"{key!r} {tuple(shapes[key])}" for key in (found or [*shapes])[:8])
        cause = "several arrays that fit" if found else "no array that fits"
        raise InputError(
            f"{path} holds {cause} inputs of shape {request.spec.input_shape}: {shown or 'none'}. "
            f"Choose one with {path}:KEY, or with its labels as {path}:KEY,LABELS."
        )
    (inputs,) = found
    label = labels or None if comma else label_key(shapes, inputs)
    unused = sorted(shapes.keys() - {inputs, label})
    beside = f", with the labels {label!r}," if label else ""
    note = f"Read {inputs!r}{beside} from {path.name} and left out {listed(unused)}."
    return inputs, label, [note] if unused else []


def input_keys(shapes: Shapes, request: Request) -> list[str]:
    """Return the keys that may hold the inputs. A shape starts with the count."""
    lower = {key.lower(): key for key in shapes}
    others = [key for key in shapes if _LABEL_WORDS.isdisjoint(_words(key))]
    if len(shapes) == 1 or len(others) == 1:
        return others or [*shapes]
    fits = {key: _fit(tuple(shapes[key]), request) for key in others}
    best = max(fits.values(), default=0)
    if usual := [
        lower[name] for name in _USUAL if name in lower and (fits[lower[name]] or not best)
    ]:
        return usual[:1]
    found = [key for key in others if fits[key] == best > 0]
    # Splits of one dataset, such as X_train and X_test: the held-out one.
    if len({_words(key) - {*_SPLITS} for key in found}) == 1:
        for split in _SPLITS:
            if held_out := [key for key in found if split in _words(key)]:
                return held_out
    return found


def label_key(shapes: Shapes, inputs: str) -> str | None:
    """Return the key that is named as the labels of `inputs`, as y_train is for X_train."""
    ours = _words(inputs)
    named = [key for key in shapes if key != inputs and _LABEL_WORDS & _words(key)]
    named = [key for key in named if _words(key) - _LABEL_WORDS <= ours and len(shapes[key]) <= 2]
    # A bare `labels` beside several splits may belong to another one.
    if not ours.isdisjoint(_SPLITS):
        named = [key for key in named if shapes[key][:1] == shapes[inputs][:1]]
    return max(named, key=lambda key: (len(_words(key)), "label" in key.lower()), default=None)


def _words(key: str) -> frozenset[str]:
    """Split `X_train`, `trainX` and `xtrain` alike."""
    spaced = re.sub(r"(?i)(test(?:ing)?|train(?:ing)?|val(?:idation|id)?(?!ue))", r" \1 ", key)
    return frozenset(_SPLIT_WORDS.get(w, w) for w in re.findall(r"[^\W_]+", spaced.lower()))


def _fit(shape: tuple[int, ...], request: Request) -> int:
    """Return 2 for inputs of the model's shape, 1 for some that could be brought to it, else 0."""
    spec, each = request.spec, shape[1:]
    ours = spec.shape_in_data
    # A mean image, or a scaler's row.
    if not shape or shape[0] == 1:
        return 0
    if spec.is_image:
        if each in (ours, (*ours[1:], ours[0])) or (1, *each) == ours:
            return 2
        return int(len(each) == 3 or (len(each) == 2 and min(each) > 4))
    if each in (spec.input_shape, ours, ours[::-1]) or (len(ours) == 2 and (1, *each) == ours):
        return 2
    spare = (
        len(request.settings.ignore) + len(request.condition) + bool(request.settings.label_column)
    )
    return int(len(each) <= 1 and ours[0] <= (each or (1,))[0] <= ours[0] + spare)
