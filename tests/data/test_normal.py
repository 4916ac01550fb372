"""`run` and `score` agree on which inputs are normal."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import vaeaudit
from tests.data.helpers import drawn, model, pixels
from tests.models import LinearVAE
from vaeaudit import InputError
from vaeaudit.data.labels import meaning

MODEL = LinearVAE()
QUICK = {"anomaly_samples": 4}


def mixed(normal, odd, seed):
    noise = 3 * torch.randn(odd, 8, generator=torch.Generator().manual_seed(seed))
    return torch.cat([MODEL.data(normal, seed), noise]).numpy()


TRAIN, TEST = mixed(180, 20, 1), mixed(60, 40, 2)


def labelled(path, rows, labels):
    pd.DataFrame(rows).assign(kind=labels).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("normal", "odd", "given"),
    [
        (["0"], ["1"], ()),
        (["0", "0.0", "0,0", " FALSE", "False", "0.000e+00"], ["1.0", "TRUE", "1,0"], ()),
        (["1"], ["0"], ()),
        (["Normal", "normal. ", "NORMAL"], ["smurf", "neptune"], ()),
        (["legit"], ["Fraud"], ()),
        (["False"], ["True"], "0,0"),
        (["1,0"], ["0,0"], "1,0"),
        (["2.0", "2"], ["3", "NaN", ""], "2.00"),
    ],
)
def test_labelled_tables_act_like_the_tables_sorted_beforehand(tmp_path, normal, odd, given):
    train = labelled(tmp_path / "a.csv", TRAIN, [*np.resize(normal, 180), *np.resize(odd, 20)])
    test = labelled(tmp_path / "b.csv", TEST, [*np.resize(normal, 60), *np.resize(odd[:1], 40)])
    options = {"label_column": "kind", "normal_label": given}
    ours = drawn(model(8), train, 10, 2, 100, anomalies=test, **options)
    theirs = drawn(model(8), TRAIN[:180], 10, 2, 100, anomalies=TEST[60:])
    for role in ("references", "targets", "calibration", "anomalies"):
        assert getattr(ours, role).values.equal(getattr(theirs, role).values)
    assert ours.space.scale.equal(theirs.space.scale)

    scores = vaeaudit.score(MODEL, train, test, **options, **QUICK)
    sorted_first = vaeaudit.score(MODEL, TRAIN[:180], TEST, **QUICK)
    assert scores.record.detector.threshold == sorted_first.record.detector.threshold
    truth = roc_auc_score(np.arange(100) >= 60, sorted_first.table["score"])
    assert scores.record.evaluation.auroc.mean == pytest.approx(truth)


@pytest.mark.parametrize("classes", [range(10), ["cat", "dog"], [0, 1]])
def test_classes_are_all_normal(classes):
    draw = drawn(model(8), (TRAIN, np.resize(classes, 200)), 10)
    assert draw.available == 200 and len(set(draw.references.labels)) == len(classes)


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
def test_where_only_anomalies_are_marked_the_rest_is_normal(blank):
    assert drawn(model(8), (TRAIN, [blank] * 180 + [1] * 20), 10).available == 180


@pytest.mark.parametrize(
    ("data", "anomalies", "options"),
    [
        ([0, 1] * 100, [0, 1] * 50, {}),
        (["a"] * 180 + ["b"] * 20, ["a", "b"] * 50, {}),
        (None, ["good"] * 100, {}),
        ([1] * 200, [0, 1] * 50, {"normal_label": "0"}),
        (None, None, {"normal_label": "0"}),
    ],
)
def test_labels_that_leave_a_doubt_or_no_inputs_are_refused(data, anomalies, options):
    with pytest.raises(InputError, match="--normal-label"):
        drawn(MODEL, (TRAIN, data), 5, anomalies=(TEST, anomalies), **options)


@pytest.mark.parametrize(("normal", "odd"), [(0, 1), (1, 0), (1, -1), (-1, 1)])
def test_the_detector_shows_which_flag_means_normal(normal, odd):
    test = TEST, [normal] * 60 + [odd] * 40
    evaluation = vaeaudit.score(MODEL, TRAIN[:180], test, **QUICK).record.evaluation
    assert evaluation.normal_labels == [str(normal)] and evaluation.auroc.mean > 0.98
    assert set(drawn(MODEL, TRAIN[:180], 10, anomalies=test).anomalies.labels) == {str(odd)}


def test_a_guess_is_refused_if_neither_flag_looks_normal():
    with pytest.raises(InputError, match=r"raise the alarm.*--normal-label"):
        vaeaudit.score(MODEL, TRAIN[:180], (TEST[60:], [0, 1] * 20), **QUICK)
    with pytest.raises(InputError, match=r"score higher.*--normal-label"):
        vaeaudit.score(MODEL, test=(TEST, [1] * 60 + [0] * 40), score="elbo", threshold=20)


def test_a_window_with_any_faulty_row_is_anomalous_even_where_faults_are_common():
    labels = ["ok"] * 4 + ["jam"] * 8
    series = np.arange(12.0), labels
    draw = drawn(model(1, 3), series, 1, anomalies=(series[0] + 20, labels))
    assert draw.references.names == ["data[0:3]"]
    assert draw.space.scale.item() == pytest.approx(np.std([0, 1, 2]))
    assert drawn(model(1, 3), np.arange(30.0), 9, anomalies=series).anomalies.labels == ["jam"] * 3


def test_an_inspection_sets_masks_are_not_inputs_nor_its_good_parts_anomalies(tmp_path):
    files = [
        "train/good/{}",
        "test/good/{}",
        "test/cut/{}",
        "test/cut/{}_mask",
        "ground_truth/cut/{}",
    ]
    for index, image in enumerate(pixels(20, 8, 8)):
        path = tmp_path / f"{files[index % 5].format(index)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    draw = drawn(model(1, 8, 8), tmp_path, 5, 1, 20, anomalies=tmp_path / "test")
    normal = draw.references.names + draw.targets.names + draw.calibration.names
    assert len(normal) == 8 and all("/good/" in name for name in normal)
    assert sorted(draw.anomalies.names) == sorted(f"cut/{i}.png" for i in (2, 7, 12, 17))


def test_one_common_label_beside_rare_failures_is_asked_about():
    rows = LinearVAE().data(200)
    labels = np.array(["No Failure"] * 184 + ["TWF", "HDF"] * 8)
    with pytest.raises(vaeaudit.InputError, match="--normal-label"):
        vaeaudit.score(LinearVAE(), (rows, labels), (rows, labels))


def test_a_label_means_the_same_in_any_unicode_form():
    assert meaning("D\u00e9faut") == meaning("de\u0301faut") != meaning("defaut")
    assert meaning("\uff2f\uff2b") == meaning("ok")
