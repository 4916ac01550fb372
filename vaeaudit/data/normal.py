"""Which inputs are normal."""

from collections.abc import Sequence

import numpy as np


def labelled_anomalous(
    labels: Sequence[str | None], normal_labels: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return which inputs have a label, and which have one that does not mean normal."""
    normal = {name.casefold() for name in normal_labels}
    anomalous = [label is not None and label.casefold() not in normal for label in labels]
    return np.array([label is not None for label in labels]), np.array(anomalous)
