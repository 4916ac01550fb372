"""What an option is: a field of an `Options` class, annotated with an `Option`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

#: The groups of --help, in its order.
GROUPS = AUDITED, MODULE, THREAT, SEARCH, DETECTOR, GATE, OUTPUT, MACHINE = (
    "What to audit",
    "A plain nn.Module",
    "The threat",
    "The search",
    "The detector",
    "The gate",
    "The output",
    "The machine",
)


@dataclass(frozen=True)
class Option:
    """What a field's type and default do not say. --help adds the choices and the default."""

    group: str
    metavar: str
    help: str
    _: KW_ONLY
    #: A second value is refused, since the first one's inputs or rules would go untested.
    once: bool = False
    #: It belongs to the machine: a baseline does not pass it on, and a resumed run may change it.
    local: bool = False
    #: It cannot differ from that of a baseline, whose stored inputs are reused.
    chooses_inputs: bool = False


class Options(BaseModel):
    """Checked values, from flags, a YAML file or keyword arguments."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def option(cls, name: str) -> Option:
        [option] = (note for note in cls.model_fields[name].metadata if isinstance(note, Option))
        return option

    @classmethod
    def names_where(cls, **properties: object) -> set[str]:
        """Return the options that have these properties, such as `local=True`."""
        return {n for n in cls.model_fields if properties.items() <= vars(cls.option(n)).items()}

    def given(self, part: type[Options]) -> dict[str, Any]:
        """Return the values that the user gave for the options of the base class `part`."""
        return self.model_dump(include=set(part.model_fields), exclude_unset=True)
