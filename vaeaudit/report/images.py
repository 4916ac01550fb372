"""The inputs and reconstructions of a result as PNG files, at their full size."""

from pathlib import Path

import pandas as pd

from vaeaudit.common.text import spreadsheet_cell
from vaeaudit.errors import InputError
from vaeaudit.report.pixels import as_image, black_and_span
from vaeaudit.report.sections import cases
from vaeaudit.result import Result
from vaeaudit.result.applicable import code_metrics
from vaeaudit.result.folder import TENSORS

INDEX = "index.csv"


def require_exportable(result: Result, folder: Path) -> None:
    if not result.record.is_image:
        raise InputError(
            f"This result's inputs are not images, so --images has nothing to draw. {TENSORS} "
            "holds their values, and --html shows the worst cases."
        )
    try:
        taken = folder.exists() and any(folder.iterdir())
    except OSError as error:
        raise _unwritable(folder, error) from error
    if taken:
        raise InputError(f"{folder} is not empty, so it is left alone. Give --images a new folder.")


def write_images(result: Result, folder: Path) -> int:
    """Write each counted row of each attack, and an index. Return the number of pictures."""
    require_exportable(result, folder)
    index, pictures = _planned(result)
    tensors = result.tensors()
    low, width = black_and_span(tensors)
    try:
        for name, (tensor, row) in pictures.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            as_image((tensors[tensor][row] - low) / width).save(folder / name)
        index.to_csv(folder / INDEX, index=False, lineterminator="\n")
    except OSError as error:
        raise _unwritable(folder, error) from error
    return len(pictures)


def _planned(result: Result) -> tuple[pd.DataFrame, dict[str, tuple[str, int]]]:
    """Return the index, and for each file the tensor and its row."""
    record, pictures, lines = result.record, {}, []
    figures = [code_metrics(record).moved, "msssim_input", "msssim_recon", "distance"]

    def picture(name: str, tensor: str, row: int) -> str:
        pictures[f"{name}.png"] = tensor, row
        return f"{name}.png"

    for case in cases.searched(record) or record.summaries:
        depth = f"_k{case.k_a}" if record.is_hierarchical else ""
        # A stored name must not lead out of the folder.
        attack = "".join(char if char.isalnum() else "_" for char in case.attack)
        rows = result.rows(case).reindex(columns=["reference", "target", *figures])
        for at, row in zip(rows.index, rows.to_dict("records"), strict=True):
            line = case.case().model_dump() | {"attack": attack} | row
            inputs = {r: int(row[r]) for r in ("reference", "target") if pd.notna(row[r])}
            for role, which in inputs.items():
                decoded = f"clean/{which}_reconstruction{depth}", f"clean_reconstruction_{case.k_a}"
                line[f"{role}_name"] = spreadsheet_cell(record.inputs[which].name)
                line[f"{role}_input"] = picture(f"clean/{which}", "clean", which)
                line[f"{role}_reconstruction"] = picture(*decoded, which)
            stem = f"{attack}_r{case.radius!r}{depth}/{'_to_'.join(map(str, inputs.values()))}"
            line["attacked_input"] = picture(stem, "adversarial", at)
            line["attacked_reconstruction"] = picture(
                f"{stem}_reconstruction", "reconstruction", at
            )
            lines.append(line)
    return pd.DataFrame(lines).astype({"target": "Int64"}), pictures


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder}: {error.strerror}. Give --images another folder.")
