import pytest

pytest.importorskip("foolbox")
pytest.importorskip("pyautoattack")

from benchmarks.cells import cell
from benchmarks.contest import AUTO_PGD, FOOLBOX, OURS, Ladder, contest
from benchmarks.standings import plot, strengths, table


def test_peers_climb_our_objective_and_we_match_them(tmp_path):
    with cell("demo", attack="supervised", references=2, targets=2) as ready:
        outcome = contest(ready, Ladder((), (100,), (25,)))
    strength = {e["name"]: e["strength"] for e in strengths("supervised", outcome["entries"])}
    # A peer that was wired up wrongly would stay near 0, and flatter us.
    assert min(strength[AUTO_PGD], strength[FOOLBOX]) > 0.8 and strength[OURS] > 0.99
    cells = {("demo", "supervised-l2"): outcome}
    assert "| Auto-PGD, 100 steps |" in table(cells)
    plot(cells, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
