import re
from pathlib import Path

import pytest

from vaeaudit.errors import InputError
from vaeaudit.gate.policy import load_policy

PLAIN = "require:\n  supervised.omega: {max: 60, k_a: 4}\nregress:\n  output.msssim_recon: 5%\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "gate.yaml").write_bytes(text.encode(encoding))
        return load_policy(tmp_path / "gate.yaml")

    return read


def test_limits_and_tolerances_are_read_as_written(read):
    policy = read(
        "require:\n"
        "  output.msssim_recon.worst: [{min: 0.4, radius: 8/255}, {min: 80%, max: 1e3}]\n"
        "regress:\n"
        "  supervised.omega: 5%\n"
        "  conceal.detected: {absolute: 0.1}\n"
    )

    assert [(str(s), t.min, t.max, t.radius) for s, t in policy.require] == [
        ("output.msssim_recon.worst", 0.4, None, 8 / 255),
        ("output.msssim_recon.worst", 0.8, 1000, None),
    ]
    assert [(t.by, t.absolute) for _, t in policy.regress] == [(0.05, None), (None, 0.1)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN.upper(), "utf-8"),
        (PLAIN.replace("k_a", "k-a").replace("5%", "5 %"), "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN, "utf-16"),
    ],
)
def test_a_policy_means_the_same_however_it_was_typed_or_saved(read, text, encoding):
    assert read(text, encoding) == read(PLAIN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("requires: {supervised.omega: {max: 1}}", "Did you mean 'require'?"),
        ("require: {supervized.omega: {max: 1}}", "Did you mean 'supervised'?"),
        ("require: {supervised.omgea: {max: 1}}", "Did you mean 'omega'?"),
        ("require: {supervised.omega.wrost: {max: 1}}", "Did you mean 'worst'?"),
        ("require: {supervised.omega: {maxx: 1}}", "Did you mean 'max'?"),
        ("require: {supervised.omega: {max: 1, radis: 1}}", "Did you mean 'radius'?"),
        ("require: {omega: {max: 1}}", "attack.metric"),
        ("require: {supervised.omega: 60}", "{max: 60}"),
        ("require: {supervised.omega: []}", "{max: 60}"),
        ("require: {supervised.omega: {radius: 1}}", "no limit"),
        ("require: {supervised.omega: {max: , min: 0}}", "no usable value"),
        ("require: {supervised.omega: {max: yes}}", "no usable value"),
        ("require: {supervised.omega: {max: .nan}}", "finite"),
        ("require: {supervised.omega: {max: 1, MAX: 9}}", "twice"),
        ("require: {supervised.omega: {min: 2, max: 1}}", "above its max"),
        ("require: {clean.msssim: {min: 1, radius: 1}}", "no norm, radius or k_a"),
        ("require: [supervised.omega]", "indented"),
        ("regress: {supervised.omega: 5}", "percentage"),
        ("regress: {supervised.omega: -5%}", "greater than or equal to 0"),
        ("regress: {supervised.omega: {absolute: 5}}", "by ratio"),
        ("regress: {supervised.distance: 5%}", "either direction"),
        ("regress: {supervised.auroc: 5%}", "no pairs"),
        ("require:\nregress: {}", "no rules"),
        ("# nothing yet", "no settings"),
    ],
)
def test_a_faulty_policy_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


def test_the_example_policy_sets_limits_and_keeps_the_default_rules():
    policy = load_policy(Path(__file__).parents[2] / "examples/ci/gate.yaml")

    assert policy.require and policy.regress is None
