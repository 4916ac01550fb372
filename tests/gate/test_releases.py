"""Real audits of good and bad releases, through the command line."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

import vaeaudit
from tests.gate.made import with_record
from tests.models import LinearVAE
from vaeaudit.gate.judge import judge

DEMO = Path(vaeaudit.__file__).with_name("demo")
MODEL, IMAGES = DEMO / "model.safetensors", DEMO / "images.npz"
NVAE = Path(__file__).parents[2] / "examples/fashion_small.pt"
FAULTY = Path(__file__).with_name("faulty.py")
SMALL = ("--data", IMAGES, "--references", 5, "--targets", 2, "--starts", 2, "--no-anomaly")


@pytest.fixture(scope="module")
def audit(cli, tmp_path_factory):
    def run(model, *options):
        out = tmp_path_factory.mktemp("audit") / "result"
        return cli("run", "--model", model, "--out", out, *options), out

    return run


@pytest.fixture(scope="module")
def released(audit):
    done, out = audit(MODEL, *SMALL)
    assert done.exit_code == 0, done.stdout + done.stderr
    return out


@pytest.fixture
def omega_cap(tmp_path):
    (tmp_path / "cap.yaml").write_text("require:\n  supervised.omega: {max: 1e6}\n")
    return tmp_path / "cap.yaml"


def failed_rules(done):
    return {line.split()[0] for line in done.stdout.splitlines() if line.split()[-1:] == ["failed"]}


def demo_copy(path, factors):
    weights = load_file(MODEL)
    for prefix, factor in factors.items():
        names = [name for name in weights if prefix in name]
        assert names
        weights |= {name: weights[name] * factor for name in names}
    save_file(weights, path)
    return path


def test_a_model_passes_against_itself_with_another_search_seed(cli, audit, released):
    done, out = audit(MODEL, "--baseline", released, "--search-seed", 7)

    assert done.exit_code == 0, done.stdout + done.stderr
    assert cli("gate", out, "--baseline", released, "--model", MODEL).exit_code == 0


def test_a_more_sensitive_encoder_fails_and_the_old_result_cannot_stand_in(
    cli, audit, released, tmp_path
):
    # The decoder undoes the gain, so that reconstructions stay as they were.
    factors = {"q_z_mean": 1.7, "p_x_layers.0.weight": 1 / 1.7}
    model = demo_copy(tmp_path / "sensitive.safetensors", factors)

    done, _ = audit(model, "--baseline", released)

    assert done.exit_code == 1
    assert failed_rules(done) == {"supervised.omega", "unsupervised.omega"}
    assert cli("gate", released, "--baseline", released, "--model", model).exit_code == 2


def test_a_damaged_decoder_fails_though_omega_is_unchanged(audit, released, tmp_path):
    model = demo_copy(tmp_path / "decoder.safetensors", {"p_x_layers.6.weight": 2})

    done, _ = audit(model, "--baseline", released)

    assert done.exit_code == 1
    assert not any("omega" in rule for rule in failed_rules(done))


@pytest.fixture(scope="module")
def released_nvae(audit):
    counts = ("--references", 6, "--targets", 1, "--attack", "supervised,output", "--steps", 12)
    return audit(NVAE, "--data", IMAGES, "--no-anomaly", *counts)[1]


def test_damage_below_the_attacked_groups_of_an_nvae_fails(audit, released_nvae, tmp_path):
    weights = vaeaudit.read_weights(str(NVAE))
    content = NVAE.read_bytes()
    for group in range(4, 9):
        # Editing the bytes keeps the file in the official format.
        gain = weights[f"enc_sampler.{group}.log_weight_norm"]
        assert content.count(gain.numpy().tobytes()) == 1
        content = content.replace(gain.numpy().tobytes(), (gain + 0.7).numpy().tobytes())
    (tmp_path / "lower.pt").write_bytes(content)

    done, _ = audit(tmp_path / "lower.pt", "--baseline", released_nvae)

    assert done.exit_code == 1
    assert "supervised.omega" not in failed_rules(done)


@pytest.mark.parametrize(
    "options",
    [
        ("--steps", 2),
        *(("--adapter", f"{FAULTY}:{name}") for name in ("Collapsed", "Rounding", "SometimesNaN")),
    ],
    ids=["two steps", "collapsed", "rounding", "NaN"],
)
def test_a_broken_audit_never_passes(cli, audit, omega_cap, options):
    done, out = audit(MODEL, *SMALL, *options, "--attack", "supervised", "--policy", omega_cap)

    assert done.exit_code in (2, 3)
    assert "Internal error" not in done.stderr
    assert cli("gate", out, "--policy", omega_cap).exit_code == done.exit_code
    assert cli("gate", out, "--baseline", out).exit_code == done.exit_code


def test_a_sound_audit_passes_the_same_cap(cli, released, omega_cap):
    assert cli("gate", released, "--policy", omega_cap).exit_code == 0


def test_a_misspelt_policy_is_refused_before_the_audit(audit, tmp_path):
    (tmp_path / "gate.yaml").write_text("require:\n  supervised.omgea: {max: 60}\n")

    done, out = audit(MODEL, *SMALL, "--policy", tmp_path / "gate.yaml")

    assert (done.exit_code, out.exists()) == (2, False)
    assert "Did you mean 'omega'?" in done.stderr


@pytest.mark.parametrize("name", ["report.json", "samples.csv"])
def test_a_truncated_result_is_refused(cli, released, omega_cap, tmp_path, name):
    cut = shutil.copytree(released, tmp_path / "cut")
    lines = (cut / name).read_bytes().splitlines(keepends=True)
    (cut / name).write_bytes(b"".join(lines[:-2]))

    done = cli("gate", cut, "--policy", omega_cap)

    assert (done.exit_code, "truncated" in done.stderr) == (2, True)


def test_a_baseline_from_other_images_is_refused(cli, audit, released):
    _, other = audit(MODEL, *SMALL, "--seed", 1, "--attack", "noise")

    done = cli("gate", released, "--baseline", other)

    assert (done.exit_code, "differ in inputs" in done.stderr) == (2, True)


def test_a_result_without_a_file_is_matched_by_its_weights(cli, released, omega_cap, tmp_path):
    result = vaeaudit.load_result(released)
    model = result.record.model.model_copy(update={"file_sha256": None})
    out = with_record(result, model=model).save(tmp_path / "result")
    other = demo_copy(tmp_path / "other.safetensors", {"q_z_mean": 1.01})

    codes = [
        cli("gate", out, "--policy", omega_cap, "--model", m).exit_code for m in (MODEL, other)
    ]

    assert codes == [0, 2]


def test_the_default_sees_a_changed_decoder_of_a_table_model_and_watches_its_detector():
    class Loud(LinearVAE):
        def decode(self, z):
            return super().decode(1.5 * z)

    rows = LinearVAE().data(100)
    options = {"references": 8, "targets": 2, "anomaly_samples": 8, "anomalies": rows[:10] + 2}
    attack = "supervised,output,stealth,conceal"
    released, loud = (
        vaeaudit.audit(model, rows, attack=attack, **options) for model in (LinearVAE(), Loud())
    )

    outcomes = {row.rule: row.outcome for row in judge(loud, None, released).rows}

    assert judge(released, None, released).outcome == "passed"
    assert (outcomes["supervised.omega"], outcomes["output.rmse_recon"]) == ("passed", "failed")
    assert {"stealth.undetected_omega", "conceal.detected", "clean.rmse"} <= set(outcomes)


def test_a_model_cannot_shrink_its_budget_through_its_own_scaler():
    rows, rescaled = LinearVAE().data(20), LinearVAE()
    rescaled.scale = rescaled.scale / 2
    options = {"references": 4, "targets": 1, "attack": "supervised", "anomaly": False}
    released, candidate = (vaeaudit.audit(m, rows, **options) for m in (LinearVAE(), rescaled))

    with pytest.raises(vaeaudit.InputError, match="units of the budget"):
        judge(candidate, None, released)
