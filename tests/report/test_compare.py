import io

import numpy as np
import pytest
from rich.console import Console
from scipy import stats

import vaeaudit
from tests.gate.made import failed_check, make_result, scaled, with_record
from tests.models import LinearVAE
from tests.report.reading import HOSTILE, Page, prose
from vaeaudit.report.compare.contrast import Contrast
from vaeaudit.report.compare.curves import curves
from vaeaudit.report.compare.figures import Comparison, Entry
from vaeaudit.report.compare.page import render_comparison
from vaeaudit.report.compare.ranking import Ranking
from vaeaudit.report.compare.terminal import print_comparison


def compared(**results):
    entries = tuple(Entry(name, result, None) for name, result in results.items())
    return Comparison(entries, ("omega", "msssim_recon", "msssim", "distance", "broken"), "x")


def said(**results):
    """Return the page's text, after checking that the terminal gives the same verdict."""
    comparison, screen = compared(**results), io.StringIO()
    print_comparison(comparison, Console(file=screen, width=80))
    html = render_comparison(comparison)
    assert "script" not in dict(Page(html).tags)
    headline = Page("<body>" + html.partition("<h2>")[2].partition("</h2>")[0]).text
    assert headline in prose(screen.getvalue())
    return Page(html).text


def lifted(by, draw=0, spread=0.005, attack=None, **options):
    """A result whose reconstructions stay `by` more alike."""

    def change(samples):
        rows = samples["attack"] == (attack or samples["attack"])
        noise = np.random.default_rng(draw).normal(by, spread, rows.sum())
        samples.loc[rows, "msssim_recon"] += noise

    return make_result(change, **options)


def test_the_more_robust_model_is_named_with_its_cost_in_either_order():
    old, new = make_result(), lifted(0.03, clean=0.9)
    for text in (said(old=old, new=new), said(new=new, old=old)):
        assert "new is more robust than old, at a cost in clean quality" in text
        assert "Clean quality is better for old: MS-SSIM 0.810 for new and 0.900 for old" in text
    assert "at a cost" not in said(old=old, new=lifted(0.03))


def test_the_difference_has_the_interval_of_the_paired_t_test():
    old, new = make_result(), lifted(0.01, spread=0.002)
    damage = Contrast.of(Entry("new", new, None), Entry("old", old, None)).damage
    (found,) = (difference for difference in damage if difference.key.source == "output")
    values = [r.samples.query("attack == 'output'")["msssim_recon"] for r in (new, old)]
    assert found.change[1:] == pytest.approx(stats.ttest_rel(*values).confidence_interval(), 0.03)
    assert found.lead() == 1 and stats.ttest_ind(*values).pvalue > 0.5


def test_equal_models_are_seldom_told_apart_however_many_figures_there_are():
    settings = {"attack": "output,unsupervised", "radius": "1,2,3,4"}
    old = make_result(**settings)

    def winner(seed):
        def change(samples):
            samples["msssim_recon"] += np.random.default_rng(seed).normal(0, 0.01, len(samples))

        return Ranking.of(compared(old=old, new=make_result(change, **settings))).winner

    # Eight plain 95% intervals would name one in a third of the draws.
    assert sum(winner(seed) is not None for seed in range(20)) <= 2
    assert "No difference beyond noise" in said(old=old, new=old)


def test_a_few_references_decide_nothing():
    text = said(old=make_result(references=3), new=lifted(0.05, references=3))
    assert "No difference beyond noise" in text and "at least 6 references" in text


def test_attacks_that_disagree_give_a_mixed_verdict():
    one, other = lifted(0.05, attack="output"), lifted(0.05, attack="unsupervised")
    assert "Mixed: " in said(one=one, other=other)


def test_a_smaller_omega_alone_names_no_winner():
    text = said(old=make_result(), new=make_result(scaled("unsupervised", "omega", 0.5)))
    assert "No difference beyond noise" in text


FLAWED = {
    "its audit is inconclusive": lambda by: lifted(by, checks=[failed_check("output")]),
    "its search was weaker (--steps 2 against 100)": lambda by: lifted(by, steps=2),
    "it is a replay": lambda by: with_record(lifted(by), replay_of="other.pt"),
}


@pytest.mark.parametrize("why", FLAWED)
def test_a_lower_bound_on_the_damage_can_lose_but_never_win(why):
    sound, flattered = make_result(), FLAWED[why](0.05)
    text = said(flawed=flattered, sound=sound)
    assert "No verdict" in text and f"flawed may be weaker than it looks: {why}" in text
    assert "flawed is better" not in text
    assert Ranking.of(compared(a=flattered, b=sound, c=lifted(-0.05))).winner is None
    assert "sound is more robust than flawed" in said(flawed=FLAWED[why](-0.05), sound=sound)


def test_a_model_whose_worst_values_are_lost_does_not_win():
    def lose(samples):
        samples["msssim_recon"] = samples["msssim_recon"].where(samples["reference"] > 9)

    assert "values are not finite" in said(old=make_result(), new=make_result(lose))


def test_another_draw_is_compared_without_pairs_and_other_data_not_at_all():
    redrawn = {"seed": 5, "data": {"sha256": "x"}}
    text = said(old=make_result(), new=lifted(0.08, **redrawn))
    assert "new is more robust" in text and "not paired" in text
    assert "No difference" in said(old=make_result(), new=lifted(0.01, **redrawn))
    for other in ({"data": {"sha256": "x"}}, {"norm": "linf"}, {"radius": 0.5}):
        assert "No verdict" in said(old=make_result(), new=lifted(0.08, **other))


def test_the_top_group_of_a_hierarchy_is_not_held_against_a_flat_model():
    deep = lifted(0.05, k_a="1,2")
    contrast = Contrast.of(Entry("deep", deep, None), Entry("flat", make_result(), None))
    assert {difference.case.k_a for difference in contrast.damage} == {2}


def test_of_several_results_the_most_robust_must_beat_each():
    results = {"a": make_result(), HOSTILE: lifted(0.06), "c": lifted(0.03)}
    assert f"{HOSTILE} is the most robust" in said(**results)
    assert "None is clearly the most robust" in said(**results, d=lifted(0.06, draw=1))


def test_a_defence_is_named():
    text = said(bare=make_result(), guarded=lifted(0.05, defence="jpeg:50"))
    assert "guarded was audited with the defence jpeg:50" in text


def test_each_chart_has_a_line_for_each_result():
    comparison = compared(old=make_result(radius="1,2"), new=lifted(0.05, radius="1,2"))
    by_radius, by_input = (s.blocks[0].charts for s in curves(comparison, comparison.entries[1]))
    assert all([line.label for line in c.lines] == ["new", "old"] for c in by_radius + by_input)
    omega = next(chart for chart in by_radius if chart.y_label == "Ω")
    assert list(omega.lines[0].y) == [105, 210]
    assert by_input[0].lines[1].y[[0, -1]].tolist() == [0, 1]


def test_a_larger_smallest_change_is_the_more_robust():
    data = LinearVAE().data(60)

    def audit(sigma, **options):
        options = {"attack": "breaking", "references": 8, "anomaly": False, "cap": 20} | options
        return vaeaudit.audit(LinearVAE(sigma=sigma), data, **options)

    # The reconstruction moves 9 / (9 + σ²) times as far as the input, at most.
    sharp, blunt = audit(0.5), audit(3)
    text = said(sharp=sharp, blunt=blunt)
    assert "blunt is more robust than sharp, at a cost in clean quality" in text
    (found,) = Ranking.of(compared(sharp=sharp, blunt=blunt)).findings[0].contrast.damage
    assert found.change.value == pytest.approx(0.5 * 8**0.5 * (18 - 9.25) / 9, rel=0.05)
    assert "No verdict" in said(sharp=sharp, lenient=audit(0.5, broken_at=1))


def test_the_command_writes_its_page_but_not_over_a_user_s_file(cli, tmp_path):
    folders = make_result().save(tmp_path / "old"), lifted(0.03).save(tmp_path / "new")
    page = tmp_path / "page.html"
    for _ in range(2):
        assert cli("compare", *folders, "--html", page).exit_code == 0
    assert "new is more robust than old" in page.read_text("utf-8")
    page.write_text("mine")
    assert cli("compare", *folders, "--html", page).exit_code == 2
    assert page.read_text() == "mine"


def test_a_real_replay_that_finds_little_is_not_the_more_robust():
    data = LinearVAE().data(60)
    audited = vaeaudit.audit(LinearVAE(), data, attack="output", references=8, anomaly=False)
    replayed = vaeaudit.replay(audited, LinearVAE(seed=1))
    text = said(audited=audited, replayed=replayed)
    assert "No verdict" in text and "replayed may be weaker than it looks: it is a replay" in text
