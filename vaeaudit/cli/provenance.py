"""Check that a result is of a given model, so that an old one cannot approve new weights."""

from pathlib import Path

from vaeaudit.cli.options import ModelOptions
from vaeaudit.common.hashing import hash_arrays, hash_path
from vaeaudit.errors import InputError
from vaeaudit.result.record import ModelInfo


def require_result_of(model: str, audited: ModelInfo, loading: ModelOptions) -> None:
    """Refuse unless `model` is the one that was `audited`.

    A file is told by its hash, without torch. The weights are loaded and compared where there is
    no file, and where the user says how to load them: the file may only point to them.
    """

    def require_equal(what: str, found: str, recorded: str | None) -> None:
        if found != recorded:
            raise InputError(
                f"The result is not of {model}: it was made from {audited.name} with other {what} "
                f"(SHA-256 {recorded!s:.12}, not {found:.12}). Audit this model with "
                "`vaeaudit run`."
            )

    path = Path(model)
    try:
        stored = hash_path(path) if audited.file_sha256 and path.exists() else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --model.") from error
    if stored:
        require_equal("files", stored, audited.file_sha256)
    elif audited.weights_sha256 == hash_arrays({}):
        raise InputError(
            f"The result cannot be tied to {model}: it has no file's hash to go by, and its "
            "adapter held no tensors. Keep the network as an attribute of the adapter, and audit "
            "it again."
        )
    if not stored or loading.given(ModelOptions).keys() - {"model", "trust_pickle"}:
        from vaeaudit.adapters.identity import weights_sha256
        from vaeaudit.adapters.source_files import code_sha256

        # A result may come from anyone, so it chooses neither the code that runs nor what to trust.
        weights = str(audited.options.get("weights", "")) or None
        loaded = loading.load(audited, weights=weights)
        require_equal("weights", weights_sha256(loaded), audited.weights_sha256)
        if audited.code_sha256:
            require_equal("code", code_sha256(loaded) or "none", audited.code_sha256)
