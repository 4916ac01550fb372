"""List a folder the same way wherever it lies and whatever order its file system keeps."""

import os
import re
from pathlib import Path

from vaeaudit.common.text import counted
from vaeaudit.data.labels import NORMAL_WORDS, Labels, meaning
from vaeaudit.data.source import listed, spelled_name
from vaeaudit.errors import InputError

MAX_FILES = 5_000_000
MAX_FOLDER_DEPTH = 32

# What operating systems and file servers leave behind, besides names that start with a dot.
_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
# A face with_mask is a photo.
_MASK = re.compile(
    r"(^|/)(ground[_ -]?truth|masks)/|(?<!with)(?<!without)(?<!no)_mask\.\w+$", re.IGNORECASE
)


def list_files(root: Path) -> list[str]:
    """Return the visible files under `root` as sorted relative names. Links are followed."""
    names: list[str] = []
    visited = set()
    pending = [""]
    while pending:
        prefix = pending.pop()
        folder = root / prefix
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        subfolders = []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$")) or entry.name.lower() in _CLUTTER:
                    continue
                if entry.is_dir():
                    subfolders.append(f"{prefix}{entry.name}/")
                # A broken link is kept, to be named when it is read. Pipes and devices are not.
                elif entry.is_file() or not Path(entry).exists():
                    names.append(prefix + entry.name)
        if len(names) > MAX_FILES or prefix.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(
                f"{root} is over the limit of {MAX_FILES:,} files or {MAX_FOLDER_DEPTH} levels "
                "of folders. Give one of its subfolders."
            )
        pending += sorted(subfolders, reverse=True)
    names.sort(key=spelled_name)
    return names


def folder_labels(names: list[str]) -> Labels | None:
    """Label each file with its subfolder: the top one, unless a deeper level sorts the files."""
    parents: dict[str, int] = {}
    codes = [parents.setdefault(name.rpartition("/")[0], len(parents)) for name in names]
    paths = [spelled_name(parent).split("/") for parent in parents]
    normal = [at for path in paths for at, part in enumerate(path) if meaning(part) in NORMAL_WORDS]
    splits = all(path[0].casefold() in _SPLITS for path in paths) and max(map(len, paths)) > 1
    level = min(normal, default=int(splits))
    labels = Labels.of([path[level] or None if level < len(path) else None for path in paths])
    return None if labels.names == [None] else Labels(labels.codes[codes], labels.names)


def without_masks(names: list[str]) -> tuple[list[str], list[str]]:
    """Return the images that are not masks of others, and a note if that leaves any out."""
    masks = [name for name in names if _MASK.search(name)]
    if len(masks) in (0, len(names)):
        return names, []
    note = f"Left out {counted(len(masks), 'mask')}: {listed(masks, 3)}."
    return [name for name in names if not _MASK.search(name)], [note]


def with_suffix(names: list[str], suffixes: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Return the names with one of `suffixes`, and a note if that leaves any out."""
    chosen = [name for name in names if name.lower().endswith(suffixes)]
    others = [name for name in names if not name.lower().endswith(suffixes)]
    note = f"Left out {counted(len(others), 'file')} of another kind: {listed(others, 3)}."
    return chosen, [note] if others else []
