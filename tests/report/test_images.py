import csv

import numpy as np
import pytest
from PIL import Image

from vaeaudit.errors import InputError
from vaeaudit.report.images import write_images
from vaeaudit.result import load_result


def test_every_counted_row_is_written_as_it_was_stored(image_folder, tmp_path):
    result = load_result(image_folder)
    count = write_images(result, tmp_path / "new")

    with (tmp_path / "new" / "index.csv").open(encoding="utf-8") as file:
        index = list(csv.DictReader(file))
    samples, tensors = result.samples.query("counted and attack != 'noise'"), result.tensors()
    assert len(index) == len(samples) and count == len(list(tmp_path.rglob("*.png")))
    for line in index:
        target = f"target == {line['target']}" if line["target"] else "target.isna()"
        where = "attack == '{attack}' and radius == {radius} and reference == {reference}"
        (row,) = samples.query(where.format(**line)).query(target, engine="python").index
        stored = {
            "attacked_input": tensors["adversarial"][row],
            "attacked_reconstruction": tensors["reconstruction"][row],
            "reference_input": tensors["clean"][int(line["reference"])],
            "reference_reconstruction": tensors["clean_reconstruction_1"][int(line["reference"])],
        }
        for column, values in stored.items():
            with Image.open(tmp_path / "new" / line[column]) as image:
                assert np.abs(np.asarray(image) - 255 * values[0]).max() <= 0.501
        assert not line["reference_name"].startswith("=")


def test_a_folder_in_use_and_a_file_are_left_alone(image_folder, tmp_path):
    (tmp_path / "mine.png").write_text("mine")
    for path in (tmp_path, tmp_path / "mine.png", tmp_path / "mine.png" / "below"):
        with pytest.raises(InputError, match="--images"):
            write_images(load_result(image_folder), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_table_has_no_images(table_result, tmp_path):
    with pytest.raises(InputError, match="not images"):
        write_images(table_result, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_the_command_writes_them_once(cli, image_folder, tmp_path):
    assert cli("report", image_folder, "--images", tmp_path / "new").exit_code == 0
    assert (tmp_path / "new" / "clean" / "0.png").exists()
    again = cli("report", image_folder, "--images", tmp_path / "new", "--html", tmp_path / "page")
    assert again.exit_code == 2 and not (tmp_path / "page").exists()
