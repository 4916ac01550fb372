import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import vaeaudit
from tests.models import LinearVAE, TwoGroupVAE
from vaeaudit.adapters.source_files import source_sha256
from vaeaudit.cli.commands import run as run_command
from vaeaudit.runtime import hardware
from vaeaudit.runtime.store import Store, opened_store

SETTINGS = {"references": 6, "targets": 2, "calibration": 20, "attack": "supervised,output"}
ROOT = Path(__file__).parents[2]


def audit(model=None, count=60, **settings):
    return vaeaudit.audit(model or TwoGroupVAE(), LinearVAE().data(count), **SETTINGS | settings)


def test_a_run_that_stops_after_every_piece_ends_as_an_undisturbed_one(tmp_path):
    attempts = 0
    while True:
        attempts += 1
        try:
            result = audit(out=tmp_path, time_limit=1e-9)
            break
        except vaeaudit.Unfinished:
            with pytest.raises(vaeaudit.InputError, match="unfinished run"):
                vaeaudit.load_result(tmp_path)
    assert attempts > 10
    expected = audit()
    pd.testing.assert_frame_equal(result.samples, expected.samples, check_exact=True)
    pd.testing.assert_frame_equal(result.curves, expected.curves, check_exact=True)
    assert not (tmp_path / ".unfinished").exists()


def test_only_the_same_audit_goes_on_but_its_batch_size_may_change(tmp_path):
    class Edited(TwoGroupVAE):
        def prior(self):
            return super().prior()

    with pytest.raises(vaeaudit.Unfinished):
        audit(out=tmp_path, time_limit=1e-9)
    for change, name in (
        ({"model": TwoGroupVAE(seed=1)}, "model"),
        ({"model": Edited()}, "adapter source"),
        ({"count": 61}, "data"),
        ({"radius": 2}, "radius"),
    ):
        with pytest.raises(vaeaudit.InputError, match=f"differs in: {name}"):
            audit(out=tmp_path, **change)
    assert audit(out=tmp_path, batch_size=3).record.conclusive


def test_two_runs_cannot_write_into_one_folder(tmp_path):
    with opened_store(tmp_path, {}), pytest.raises(vaeaudit.InputError, match="Another run"):
        audit(out=tmp_path)


@pytest.mark.parametrize("failing_write", [5, -2])
def test_a_run_goes_on_after_the_disk_was_full(tmp_path, monkeypatch, failing_write):
    writes, real = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: writes.append(real(file)))
    expected = audit(out=tmp_path / "whole")
    left = failing_write % len(writes)

    def filling(file):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", filling)
    with pytest.raises(vaeaudit.Unfinished, match="No space"):
        audit(out=tmp_path / "full")
    monkeypatch.undo()
    audit(out=tmp_path / "full")
    stored = vaeaudit.load_result(tmp_path / "full")
    assert stored.record.summaries == expected.record.summaries


def stopped(folder, attempts=4):
    for _ in range(attempts):
        with pytest.raises(vaeaudit.Unfinished):
            audit(out=folder, time_limit=1e-9)


@pytest.fixture(scope="module")
def undisturbed():
    return audit().record.summaries


def test_stray_files_neither_move_the_result_nor_get_lost(tmp_path, undisturbed):
    out = tmp_path / "out"
    out.mkdir()
    (out / "run.log").write_text("mine")
    stopped(out)

    audit(out=out, progress=lambda _: (out / ".DS_Store").write_text("mine"))

    assert list(tmp_path.iterdir()) == [out]
    assert vaeaudit.load_result(out).record.summaries == undisturbed
    assert (out / "run.log").read_text() == (out / ".DS_Store").read_text() == "mine"


def test_a_users_own_summary_csv_is_kept_whenever_it_appears(tmp_path, undisturbed):
    mine = tmp_path / "summary.csv"
    with pytest.raises(vaeaudit.Unfinished, match=r"summary\.csv appeared"):
        audit(out=tmp_path, progress=lambda _: mine.write_text("mine"))
    with pytest.raises(vaeaudit.InputError, match=r"summary\.csv exists"):
        audit(out=tmp_path)
    assert mine.read_text() == "mine"

    mine.unlink()

    assert audit(out=tmp_path, time_limit=1e-9).record.summaries == undisturbed
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("damaged", ["*1-*-*.safetensors", "fingerprint.json", "*"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damaged_work_is_done_again(tmp_path, undisturbed, damaged, damage):
    stopped(tmp_path)
    for file in (tmp_path / ".unfinished").glob(damaged):
        content = bytearray(file.read_bytes() or b"empty")
        content[-3] ^= 1
        file.write_bytes(content[: len(content) // 2] if damage == "cut" else content)

    assert audit(out=tmp_path).record.summaries == undisturbed


def test_a_damaged_fingerprint_lets_no_other_audits_work_in(tmp_path):
    stopped(tmp_path)
    (tmp_path / ".unfinished/fingerprint.json").write_text("")

    other = audit(TwoGroupVAE(seed=1), out=tmp_path)

    assert other.record.summaries == audit(TwoGroupVAE(seed=1)).record.summaries


@pytest.mark.parametrize("moved", ["summary.csv", "report.json"])
def test_a_kill_while_the_files_are_moved_ends_in_a_whole_result(
    tmp_path, monkeypatch, undisturbed, moved
):
    rename = Path.rename

    def watched(file, target):
        rename(file, target)
        if file.name == moved:
            # What a kill would leave: nothing gets the chance to tidy up.
            shutil.copytree(tmp_path / "out", tmp_path / "killed")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", watched)
        audit(out=tmp_path / "out")
    audit(out=tmp_path / "killed", time_limit=1e-9)

    assert vaeaudit.load_result(tmp_path / "killed").record.summaries == undisturbed
    assert not list(tmp_path.glob("killed/.*"))


@pytest.mark.parametrize(
    "step", [(run_command, "_present"), (run_command, "deliver"), (Store, "discard")]
)
def test_a_stop_after_report_json_ends_in_page_and_verdict(cli, tmp_path, monkeypatch, step):
    def stop(*_, **__):
        raise KeyboardInterrupt

    np.save(tmp_path / "data.npy", LinearVAE().data(60))
    (tmp_path / "cap.yaml").write_text("require: {supervised.omega: {max: 1e-9}}")
    monkeypatch.chdir(tmp_path)
    command = ["run", "--model", "none", "--adapter", f"{__file__}:Slow", "--data", "data.npy"]
    command += ["--policy", "cap.yaml", "--junit", "gate.xml", "--references", 3, "--no-anomaly"]
    with monkeypatch.context() as patch:
        patch.setattr(*step, stop)
        assert cli(*command).exit_code == 3

    assert cli(*command, "--time-limit", 1e-9).exit_code == 1

    (folder,) = tmp_path.glob("vaeaudit-results/*")
    assert "Gate failed" in (folder / "report.html").read_text(encoding="utf-8")
    assert "<failure" in (tmp_path / "gate.xml").read_text(encoding="utf-8")
    assert not list(folder.glob(".*"))


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("123456789\n")
    monkeypatch.setattr(hardware, "CONTAINER_LIMITS", [tmp_path / "memory.max"])
    assert hardware.total_memory() == 123456789


class Slow(TwoGroupVAE):
    def bottom_up(self, x):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return super().bottom_up(x)


def start(folder, *, processes=1, pause=0):
    np.save(folder / "data.npy", LinearVAE().data(60))
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
    ]
    launcher += ["--master-port", str(20000 + os.getpid() % 10000)]
    command = [sys.executable, *(launcher if processes > 1 else []), "-m", "vaeaudit", "run"]
    command += ["--model", "none", "--adapter", f"{__file__}:Slow", "--device", "cpu"]
    command += ["--data", folder / "data.npy", "--out", folder / "out"]
    command += [word for name, value in SETTINGS.items() for word in (f"--{name}", str(value))]
    environment = os.environ | {"PAUSE": str(pause), "PYTHONPATH": os.pathsep.join(sys.path)}
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)


def wait_for_work(process, folder):
    while len(list(folder.glob("out/.unfinished/*.safetensors"))) < 4:
        assert process.poll() is None
        time.sleep(0.02)


def assert_as_undisturbed(folder):
    stored, expected = vaeaudit.load_result(folder / "out"), audit(device="cpu")
    labels = ["attack", "reference", "target"]
    pd.testing.assert_frame_equal(
        stored.samples[labels], expected.samples[labels], check_dtype=False
    )
    columns = ["omega", "rmse_recon", "anomaly_score"]
    np.testing.assert_allclose(stored.summary[columns], expected.summary[columns], rtol=1e-3)


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGTERM, 3), (signal.SIGKILL, -9)])
def test_the_same_command_goes_on_after_a_signal(tmp_path, sent, code):
    process = start(tmp_path, pause=0.02)
    wait_for_work(process, tmp_path)
    process.send_signal(sent)
    assert process.wait(120) == code
    assert start(tmp_path).wait(300) == 0
    assert_as_undisturbed(tmp_path)


def test_killing_one_of_two_processes_fails_the_job_and_it_goes_on_afterwards(tmp_path):
    process = start(tmp_path, processes=2, pause=0.02)
    wait_for_work(process, tmp_path)
    psutil.Process(process.pid).children()[-1].kill()
    assert process.wait(120) != 0
    assert start(tmp_path, processes=2).wait(300) == 0
    assert_as_undisturbed(tmp_path)
    assert vaeaudit.load_result(tmp_path / "out").record.environment["processes"] == "2"


@pytest.mark.parametrize("edited", ["by_name.py", "tools/__init__.py", "tools/deep.py"])
def test_an_edit_to_a_module_that_the_adapter_imports_is_seen(tmp_path, monkeypatch, edited):
    (tmp_path / "tools").mkdir()
    for name, text in {
        "by_name.py": "import tools\nSIGMA = tools.deep.SIGMA\n",
        "tools/__init__.py": "from . import deep\n",
        "tools/deep.py": "import json\nSIGMA = 0.5\n",
        "unrelated.py": "",
        "mine.py": "from by_name import SIGMA\nfrom tests.models import LinearVAE\n"
        "class Mine(LinearVAE):\n"
        "    def __init__(self, path):\n        super().__init__(sigma=SIGMA)\n",
    }.items():
        (tmp_path / name).write_text(text)
    for name in ("by_name", "tools", "tools.deep"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    model = vaeaudit.load_adapter("any", f"{tmp_path / 'mine.py'}:Mine")
    before = source_sha256(model)

    (tmp_path / "unrelated.py").write_text("SIGMA = 2\n")
    assert source_sha256(model) == before
    (tmp_path / edited).write_text("SIGMA = 2\n")
    assert source_sha256(model) != before
