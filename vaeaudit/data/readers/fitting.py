"""Cut what a reader found into inputs of the model's shape."""

from dataclasses import replace

from vaeaudit.data.arrays.images import image_array
from vaeaudit.data.arrays.stored import Array, ArraySource, StoredArray
from vaeaudit.data.source import Request, Source
from vaeaudit.data.spec import InputSpec
from vaeaudit.data.tables.columns import choose_columns, positions
from vaeaudit.data.tables.rows import Rows, Windows
from vaeaudit.errors import InputError


def fitted(found: Source | StoredArray, request: Request) -> Source:
    source = _from_array(found, request) if isinstance(found, StoredArray) else found
    return _windowed(source, request) if isinstance(source, Rows) else source


def _from_array(stored: StoredArray, request: Request) -> Source:
    spec, shape, settings = request.spec, request.spec.shape_in_data, request.settings
    if spec.is_image:
        return image_array(stored, spec)
    values = stored.values[:, None] if stored.values.ndim == 1 else stored.values
    if values.ndim == 2 and len(shape) <= 2:
        return _as_table(replace(stored, values=values), request)
    values, notes = oriented(replace(stored, values=values), spec)
    # A second set may come cut already, while the first needs this setting.
    if request.features is None and settings.stride:
        raise InputError(
            f"{stored.name} is already cut into inputs, so --stride does not apply. Drop it, or "
            "give an array of shape (rows, features)."
        )
    return ArraySource(replace(stored, notes=stored.notes + notes), values)


def oriented(stored: StoredArray, spec: InputSpec) -> tuple[Array, list[str]]:
    """Return whole inputs that are not images with their axes in the model's order, and notes."""
    values, shape = stored.values, spec.shape_in_data
    if values.ndim == 4 and len(shape) == 2 < len(spec.input_shape):
        # A series for Conv2d has a spare axis, with the channels first or last.
        spare = [axis for axis in (2, 3, 1) if values.shape[axis] == 1]
        values = values.squeeze(spare[0]) if spare else values
    each = tuple(values.shape[1:])
    if (1, *each) == shape:
        return values[:, None], []
    if len(each) == 2 and each[::-1] == shape != each:
        return values.swapaxes(1, 2), [f"Read {stored.name} as (count, time, channels)."]
    if each != shape and spec.prepare is None:
        raise InputError(
            f"{stored.name} has shape {tuple(values.shape)}, but the model takes inputs of shape "
            f"{spec.input_shape}. Give an array of such inputs, or mend the adapter's "
            "input_shape: images are (channels, height, width)."
        )
    return values, []


def _as_table(stored: StoredArray, request: Request) -> Rows:
    """Read an array of shape (rows, features), whose columns go by their numbers."""
    values, names = stored.values, positions(stored.values.shape[1])
    chosen = choose_columns(request, names, f"{stored.name}, of shape {tuple(values.shape)},")
    if chosen.label is not None:
        stored = replace(stored, labels=values[:, chosen.label])
    if chosen.numbers != list(range(len(names))):
        stored = replace(stored, values=values[:, chosen.numbers])
    rows = Rows(stored, [names[index] for index in chosen.features])
    rows.columns = names
    return rows


def _windowed(table: Rows, request: Request) -> Source:
    shape, settings = request.spec.shape_in_data, request.settings
    window = settings.window or (shape[1] if len(shape) == 2 else None)
    if request.is_whole_series(table.width):
        table.make_series()
        return table
    if window is None:
        return table
    if (table.width, window) != shape and request.spec.prepare is None:
        raise InputError(
            f"--window {window} gives inputs of shape {(table.width, window)}, as (channels, "
            f"time), but the model takes {shape}. Use --window {shape[-1]}."
        )
    return Windows(table, window, settings.stride or window)
