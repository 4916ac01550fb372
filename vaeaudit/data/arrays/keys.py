"""Find the inputs and their labels among the named arrays of a file."""

from collections.abc import Collection
from pathlib import Path

from vaeaudit.data.source import listed
from vaeaudit.errors import InputError

# Names of the inputs and of their labels: ours, then those of Keras, MedMNIST and np.savez.
_NAMES = {
    "images": "labels",
    "inputs": "labels",
    "data": "labels",
    "x": "y",
    "x_test": "y_test",
    "test_images": "test_labels",
}


def choose_arrays(keys: Collection[str], path: Path) -> tuple[str, str | None, list[str]]:
    """Return the key of the inputs, that of their labels, and a note if others are left out."""
    spelled = {key.lower(): key for key in keys}
    inputs = next((name for name in _NAMES if name in spelled), None)
    if inputs is None and len(others := spelled.keys() - {"labels"}) == 1:
        (inputs,) = others
    if inputs is None:
        raise InputError(
            f"{path} holds {listed(sorted(keys)) or 'no arrays'}. Name the array of inputs "
            "'images' or 'inputs', and its labels, if any, 'labels'."
        )
    labels = spelled.get(_NAMES.get(inputs, "labels")) or spelled.get("labels")
    unused = sorted(set(keys) - {spelled[inputs], labels})
    note = f"Read {spelled[inputs]!r} from {path.name} and left out {listed(unused)}."
    return spelled[inputs], labels, [note] if unused else []
