"""The controls: a random change with the same budget, which an attacker gets without trying."""

from vaeaudit.catalog.attack import Attack

ATTACKS = [
    Attack(name="noise", aim="a random change of the same size", order=90, control=None),
    Attack(
        name="conceal_noise",
        label="noise on anomalies",
        aim="a random change of the same size to a real anomaly",
        order=91,
        on_anomalies=True,
        control=None,
    ),
]
