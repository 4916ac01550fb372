"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

MODEL = "Model and data"

Model = Annotated[
    str | None,
    Option(help="The checkpoint, or whatever its adapter loads.", rich_help_panel=MODEL),
]
AdapterName = Annotated[
    str | None,
    Option(
        help="file.py:Class, module:Class or a plugin's name. Default: told from the model.",
        rich_help_panel=MODEL,
    ),
]
Size = Annotated[
    int | None, Option(help="Image side, for a model that takes any size.", rich_help_panel=MODEL)
]
TrustPickle = Annotated[
    bool | None,
    Option(
        "--trust-pickle",
        help="Let the adapter run code pickled with the model. Only for files you made.",
        rich_help_panel=MODEL,
    ),
]
Data = Annotated[
    str | None,
    Option(help="A folder of images, an array file, a table, or a dataset.", rich_help_panel=MODEL),
]

TABLES = "Tables and series"
DETECTOR = "Anomaly detector"
MACHINE = "Machine"


def _text(meaning: str, panel: str, metavar: str) -> Any:
    # Settings read lists and fractions themselves, for flags and for YAML alike.
    return Option(help=meaning, metavar=metavar, rich_help_panel=panel)


LabelColumn = Annotated[str | None, _text("The column of labels.", TABLES, "NAME")]
Ignore = Annotated[str | None, _text("Columns that are not features.", TABLES, "A,B")]
Frozen = Annotated[str | None, _text("Features that no attacker can change.", TABLES, "A,B")]
Bounds = Annotated[str | None, _text("Valid ranges: age=0:120,weight=0:", TABLES, "RANGES")]
Window = Annotated[int | None, _text("Rows in one input.", TABLES, "N")]
Stride = Annotated[int | None, _text("Rows from one window to the next.", TABLES, "N")]

Score = Annotated[
    str | None,
    _text("elbo (default), log-px, reconstruction, skip-K or adapter.", DETECTOR, "NAME"),
]
Threshold = Annotated[str | None, _text("Your own alarm level. Needs --score.", DETECTOR, "X")]
FalseAlarm = Annotated[
    str | None, _text("Share of normal inputs above the threshold. Default: 5%.", DETECTOR, "RATE")
]
AnomalySamples = Annotated[
    int | None, _text("Posterior samples a score. Default: by model size.", DETECTOR, "N")
]
Calibration = Annotated[
    int | None, _text("Inputs that set the threshold. Default: by model size.", DETECTOR, "N")
]
Seed = Annotated[int | None, _text("Chooses the inputs and the scores' noise.", MODEL, "N")]

Device = Annotated[str | None, _text("cpu, cuda or cuda:N. Default: the best.", MACHINE, "NAME")]
BatchSize = Annotated[int | None, _text("Default: fits cache and memory.", MACHINE, "N")]
Precision = Annotated[
    str | None, _text("auto (bfloat16 where it does no harm) or float32.", MACHINE, "NAME")
]
