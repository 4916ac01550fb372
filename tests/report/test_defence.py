import pytest

import vaeaudit
from tests.gate.made import failed_check, with_record
from tests.models import LinearVAE
from tests.report.reading import both_reports
from vaeaudit.report.markdown import result_markdown
from vaeaudit.report.sections.defence import sentence
from vaeaudit.result.applicable import main_metric


def audit(**settings):
    model = LinearVAE()
    few = {"attack": "unsupervised", "references": 20, "radius": 4, "anomaly": False}
    return vaeaudit.audit(model, model.data(60), **few | settings)


@pytest.fixture(scope="module")
def defended(tmp_path_factory):
    """Its defence shrinks every input, so that no change gets through and no signal either."""
    file = tmp_path_factory.mktemp("defence") / "shrink.py"
    file.write_text("def shrink(x):\n    return 0.05 * x\n")
    return audit(defence=f"{file}:shrink")


class Uneven(LinearVAE):
    """Some references take a far larger change than others."""

    def decode(self, z):
        return super().decode(z + 0.3 * z.sin())


def with_undefended(result, **fields):
    return with_record(result, undefended=result.record.undefended.model_copy(update=fields))


def test_the_cost_stands_beside_the_gain(defended):
    record = defended.record
    without, within = (r.clean.figures["rmse"].mean for r in (audit().record, record))
    for text in (*both_reports(defended), result_markdown(defended)):
        assert f"clean RMSE goes from {without:#.3g} to {within:#.3g}" in text
        assert "succeeds on 0%, and without it on 100%" in text


def test_a_gain_needs_a_change_beyond_its_interval_and_an_audit_that_worked(defended):
    sound = with_record(defended, checks=[])
    same = with_undefended(sound, helped=[])
    assert "a gain beyond" in sentence(sound.record)
    assert "no gain beyond" in sentence(same.record)
    assert "no gain is shown" in sentence(with_record(defended, checks=[failed_check()]).record)


def test_an_inconclusive_audit_without_the_defence_is_named(defended):
    assert "undefended audit was inconclusive" not in sentence(defended.record)
    for text in both_reports(with_undefended(defended, conclusive=False)):
        assert "undefended audit was inconclusive" in text


@pytest.mark.parametrize(("distance", "leads"), [("skl", "omega"), ("mean", "mean_shift")])
def test_the_figure_that_the_attacks_climbed_leads(distance, leads):
    result = audit(distance=distance, references=3)
    assert main_metric(result.record, result.record.attack("unsupervised")) == leads
    for text in (*both_reports(result), result_markdown(result)):
        assert "Ω" in text
        assert (0 <= text.find("Mean shift") < text.find("Ω")) == (distance == "mean")


def test_a_small_gain_on_every_reference_is_a_gain():
    settings = {"attack": "breaking", "references": 30, "anomaly": False}

    class Damped(Uneven):
        def defend(self, x):
            return 0.98 * x

    record = vaeaudit.audit(Damped(), Uneven().data(60), **settings).record

    was, now = (s[0].figures["distance"] for s in (record.undefended.summaries, record.summaries))
    assert now.median_low < was.median_high and "a gain beyond" in sentence(record)
