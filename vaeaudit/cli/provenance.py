"""Check that a result is of a given model, so that an old one cannot approve new weights."""

from pathlib import Path

from vaeaudit.common.hashing import hash_arrays, hash_path
from vaeaudit.errors import InputError
from vaeaudit.result.record import ModelInfo


def require_result_of(
    model: str, audited: ModelInfo, adapter: str | None = None, *, trust_pickle: bool = False
) -> None:
    """Refuse unless `model` is the one that was `audited`.

    A file is told by its hash, without torch. The weights are loaded and compared where there is
    no file, and where the user names an adapter, for which the file may only point to them.
    """
    stored = _file_hash(Path(model)) if audited.file_sha256 else None
    if stored:
        _require_equal("files", stored, audited.file_sha256, model, audited)
    elif audited.weights_sha256 == hash_arrays({}):
        raise InputError(
            f"The result cannot be tied to {model}: it has no file's hash to go by, and its "
            "adapter held no tensors. Keep the network as an attribute of the adapter, and audit "
            "it again."
        )
    if adapter or not stored:
        loaded = _weights_hash(model, audited, adapter, trust_pickle)
        _require_equal("weights", loaded, audited.weights_sha256, model, audited)


def _file_hash(path: Path) -> str | None:
    try:
        return hash_path(path) if path.exists() else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --model.") from error


def _weights_hash(model: str, audited: ModelInfo, adapter: str | None, trust_pickle: bool) -> str:
    from vaeaudit.adapters.identity import weights_sha256
    from vaeaudit.adapters.registry import load_adapter

    # A result may come from anyone, so it chooses neither the code that runs nor what to trust.
    weights = str(audited.options.get("weights", "")) or None
    return weights_sha256(
        load_adapter(model, adapter, size=audited.size, trust_pickle=trust_pickle, weights=weights)
    )


def _require_equal(
    what: str, found: str, recorded: str | None, model: str, audited: ModelInfo
) -> None:
    if found != recorded:
        raise InputError(
            f"The result is not of {model}: it was made from {audited.name} with other {what} "
            f"(SHA-256 {recorded!s:.12}, not {found:.12}). Audit this model with `vaeaudit run`."
        )
