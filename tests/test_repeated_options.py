import numpy as np

import vaeaudit
from tests.models import LinearVAE

MODEL = ("--model", "m", "--adapter", "tests.models:LinearVAE")


def test_list_options_add_up(cli, tmp_path):
    np.save(tmp_path / "rows.npy", LinearVAE().data(30))
    lists = (
        "--attack output --attack=unsupervised,output --radius 1 --radius 2 --frozen 0 --frozen 1"
    )
    places = "--data", tmp_path / "rows.npy", "--out", tmp_path / "out"

    cli("run", *MODEL, *places, *lists.split(), "--references", 3, "--no-anomaly")

    settings = vaeaudit.load_result(tmp_path / "out").record.settings
    assert settings.attack == ("output", "unsupervised")
    assert (settings.radius, settings.frozen) == ((1, 2), ("0", "1"))


def test_a_second_source_of_data_is_refused(cli):
    run = cli("run", *MODEL, "--data", "a.npy", "--data", "b.npy")
    assert (run.exit_code, "given twice" in run.stderr) == (2, True)
