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
Weights = Annotated[
    str | None, Option(help="ema or raw, if the checkpoint holds both.", rich_help_panel=MODEL)
]
Data = Annotated[
    str | None,
    Option(help="A folder of images, an array file, a table, or a dataset.", rich_help_panel=MODEL),
]

TABLES = "Tables and series"
DETECTOR = "Anomaly detector"
MACHINE = "Machine"


def text_option(meaning: str, panel: str, metavar: str) -> Any:
    # Settings read lists and fractions themselves, for flags and for YAML alike.
    return Option(help=meaning, metavar=metavar, rich_help_panel=panel)


LabelColumn = Annotated[str | None, text_option("The column of labels.", TABLES, "NAME")]
Ignore = Annotated[str | None, text_option("Columns that are not features.", TABLES, "A,B")]
Frozen = Annotated[str | None, text_option("Features that no attacker can change.", TABLES, "A,B")]
Bounds = Annotated[str | None, text_option("Valid ranges: age=0:120,weight=0:", TABLES, "RANGES")]
Window = Annotated[int | None, text_option("Rows in one input.", TABLES, "N")]
Stride = Annotated[int | None, text_option("Rows from one window to the next.", TABLES, "N")]

Score = Annotated[
    str | None,
    text_option("elbo (default), log-px, reconstruction, skip-K or adapter.", DETECTOR, "NAME"),
]
Likelihood = Annotated[
    str | None,
    text_option(
        "gaussian or bernoulli: the loss of a decoder that gives a mean.", DETECTOR, "NAME"
    ),
]
NormalLabel = Annotated[str | None, text_option("The labels that mean normal.", DETECTOR, "A,B")]
Threshold = Annotated[
    str | None, text_option("Your own alarm level. Needs --score.", DETECTOR, "X")
]
FalseAlarm = Annotated[
    str | None,
    text_option("Share of normal inputs above the threshold. Default: 5%.", DETECTOR, "RATE"),
]
AnomalySamples = Annotated[
    int | None, text_option("Posterior samples a score. Default: by model size.", DETECTOR, "N")
]
Calibration = Annotated[
    int | None, text_option("Inputs that set the threshold. Default: by model size.", DETECTOR, "N")
]
Seed = Annotated[int | None, text_option("Chooses the inputs and the scores' noise.", MODEL, "N")]

Device = Annotated[
    str | None, text_option("cpu, cuda or cuda:N. Default: the best.", MACHINE, "NAME")
]
BatchSize = Annotated[int | None, text_option("Default: fits cache and memory.", MACHINE, "N")]
Precision = Annotated[
    str | None, text_option("auto (bfloat16 where it does no harm) or float32.", MACHINE, "NAME")
]
