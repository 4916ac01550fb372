import time

from vaeaudit.cli import progress
from vaeaudit.runtime.progress import Progress


def test_a_log_gets_lines_during_a_long_piece_and_none_for_a_short_run(capsys, monkeypatch):
    monkeypatch.setenv("CI", "true")
    with progress.shown_progress() as hear:
        hear(Progress("attack", 0.1, 5))
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(progress, "LOG_INTERVAL", 0.01)
    logged, deadline = "", time.monotonic() + 30
    with progress.shown_progress() as hear:
        hear(Progress("attack", 0.25, 600))
        while "25% done" not in logged and time.monotonic() < deadline:
            time.sleep(0.02)
            logged += capsys.readouterr().err
    assert "All phases will take about 10 min." in logged
    assert "25% done, about 10 min left (attack)." in logged
