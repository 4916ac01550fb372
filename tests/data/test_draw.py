import os
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.helpers import drawn, model, pixels
from tests.models import LinearVAE
from vaeaudit import InputError

ROWS = np.random.default_rng(0).normal(size=(1000, 2))
LABELS = np.repeat(["common", "rare", "rarer"], [900, 80, 20])


def sets(draw):
    return draw.references, draw.targets, draw.calibration


def fill(folder, count):
    for index, image in enumerate(pixels(count, 8, 8)):
        (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(index % 2) / f"{index}.png")


def test_references_and_targets_are_stratified_but_calibration_is_not():
    draw = drawn(model(2), (ROWS, LABELS), 12, 6, 300)
    assert set(Counter(draw.references.labels).values()) == {4}
    assert set(Counter(draw.targets.labels).values()) == {2}
    assert draw.calibration.labels.count("common") / 300 == pytest.approx(0.9, abs=0.05)


def test_every_input_is_equally_likely():
    picks = [drawn(model(2), ROWS[:5], 1, seed=seed).references.names[0] for seed in range(300)]
    assert sorted(Counter(picks).values()) == pytest.approx([60] * 5, abs=22)


@pytest.mark.parametrize("data", [None, (LinearVAE().data(1000), LABELS)])
def test_the_references_depend_on_the_seed_and_not_on_the_other_counts(data):
    alone = drawn(LinearVAE(), data, 7)
    assert alone.targets.values.shape == (0, 8)
    assert drawn(LinearVAE(), data, 7, 5, 50).references.values.equal(alone.references.values)
    assert not drawn(LinearVAE(), data, 7, seed=1).references.values.equal(alone.references.values)


def test_the_draw_ignores_the_folders_place_its_listing_order_and_the_model(tmp_path, monkeypatch):
    fill(tmp_path / "here", 30)
    first = drawn(model(1, 8, 8), tmp_path / "here", 5, 3, 4)
    moved = (tmp_path / "here").rename(tmp_path / "there")
    scandir = os.scandir

    @contextmanager
    def backwards(folder):
        with scandir(folder) as entries:
            yield reversed(list(entries))

    monkeypatch.setattr(os, "scandir", backwards)
    second = drawn(model(3, 6, 6), moved, 5, 3, 4)
    assert [part.names for part in sets(first)] == [part.names for part in sets(second)]


def test_only_the_picked_images_are_decoded(tmp_path):
    fill(tmp_path, 30)
    first = drawn(model(1, 8, 8), tmp_path, 5)
    for path in set(tmp_path.glob("*/*")) - {tmp_path / name for name in first.references.names}:
        path.write_text("corrupt")
    assert drawn(model(1, 8, 8), tmp_path, 5).references.values.equal(first.references.values)


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_are_drawn_once_and_leave_the_labels_balanced(seed):
    rows = np.concatenate([ROWS[:6].repeat(20, axis=0), ROWS[6:16]])
    draw = drawn(model(2), (rows, ["copied"] * 120 + ["single"] * 10), 8, 4, 100, seed=seed)
    together = torch.cat([part.values for part in sets(draw)])
    assert len(together) == len(together.unique(dim=0)) == 16
    assert Counter(draw.references.labels) == {"copied": 4, "single": 4}


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_windows_are_never_drawn_together(seed):
    draw = drawn(model(1, 8), np.arange(300.0), 6, 3, 1000, stride=1, seed=seed)
    rows = torch.cat([part.values for part in sets(draw)]).flatten()
    assert len(rows) == len(rows.unique()) >= 150


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (ROWS[:7], {}, "7 inputs, too few for 5 references and 3 targets. Lower --references or"),
        (ROWS[:4].repeat(9, axis=0), {}, "36 inputs, of which 4 could be drawn"),
        (ROWS, {"frozen": "0,1"}, "nothing to attack"),
        (ROWS, {"label_column": "kind"}, "--label-column names 'kind'"),
        (ROWS, {"window": 4}, "--window is for models whose"),
    ],
)
def test_a_draw_that_cannot_be_audited_is_refused(data, settings, message):
    with pytest.raises(InputError, match=message):
        drawn(model(2), data, 5, 3, **settings)


def test_anomalies_are_drawn_up_to_the_references_and_leave_the_space_alone():
    draw = drawn(model(2), ROWS, 5, anomalies=100 * ROWS)
    assert len(draw.anomalies.names) == 5
    assert draw.space.scale.tolist() == pytest.approx(ROWS.std(0), rel=1e-5)
    assert len(drawn(model(2), ROWS, 5, anomalies=ROWS[:2]).anomalies.names) == 2


def test_generated_inputs_follow_the_prior_and_stay_in_range():
    vae = LinearVAE()
    draw = drawn(vae, None, 4, 2, 4000)
    assert draw.generated
    covariance = vae.weight @ vae.weight.T
    torch.testing.assert_close(draw.calibration.values.T.cov(), covariance, atol=0.3, rtol=0)
    assert drawn(vae, None, 50, bounds="-1:1").references.values.abs().max() == 1


@pytest.mark.parametrize("value", [None, torch.nan, 0.5])
def test_a_model_that_cannot_generate_asks_for_data(value):
    def sample(self, count, generator):
        return value and torch.full((count, 1, 8, 8), value)

    with pytest.raises(InputError, match="--data"):
        drawn(model(1, 8, 8, sample=sample), None, 3, 2)
