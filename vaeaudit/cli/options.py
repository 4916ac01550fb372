"""Options that several commands share."""

from typing import Annotated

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
