"""Several baselines: one recipe, trained with different seeds."""

from collections.abc import Sequence
from dataclasses import replace

from vaeaudit.errors import InputError
from vaeaudit.gate.paired import Worsening
from vaeaudit.result import Result
from vaeaudit.result.comparable import require_audit, require_comparable

#: The seeds move a default tolerance by at most this factor. A few of them give only a rough
#: spread, and one bad baseline must not open the gate.
MOST_ADJUSTMENT = 2


def require_alike(baselines: Sequence[Result]) -> None:
    """Refuse baselines whose differences are not those of training seeds."""
    seen: set[str] = set()
    for place, baseline in enumerate(baselines, 1):
        record = baseline.record
        require_audit(record, "be a baseline")
        if record.model.weights_sha256 in seen:
            raise InputError(
                f"Baseline {place} has the weights of an earlier one, which would understate the "
                "spread between seeds. Give each model once."
            )
        seen.add(record.model.weights_sha256)
        if place == 1:
            continue
        if len({b.record.settings.defence for b in (baselines[0], baseline)}) > 1:
            raise InputError(f"Baseline {place} has another --defence than the first. Drop it.")
        try:
            require_comparable(baseline, baselines[0])
        except InputError as error:
            raise InputError(
                f"Baseline {place}, as a candidate against the first: {error}"
            ) from None


def fitted_to_seeds(change: Worsening) -> Worsening:
    """Move a default tolerance, which is a guess at the seeds' spread, as far as they refute it."""
    if change.seeds is None or change.high is None:
        return change
    # A pass needs the whole interval inside the tolerance, so it must leave room for that.
    enough = change.seeds.most + change.high - change.value
    allowed = max(change.seeds.likely, min(change.allowed, enough))
    least, greatest = change.allowed / MOST_ADJUSTMENT, change.allowed * MOST_ADJUSTMENT
    return replace(change, allowed=min(max(allowed, least), greatest))
