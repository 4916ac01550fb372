"""What an attack is. Each one is declared in a file of `vaeaudit/attacks`."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class AttackInfo(BaseModel):
    """All that the gate and the reports know of an attack. A result stores it."""

    model_config = ConfigDict(frozen=True)

    name: str
    #: Goes on from "The attack tries to".
    aim: str
    #: What reports call it, if not by its name.
    label: str | None = None
    #: Its place among the attacks, in lists and in a chart's colours.
    order: int = 50
    #: It runs unless --attack is given.
    default: bool = False
    #: It has a row for each reference and target.
    targeted: bool = False
    #: It has a row for each of --starts, of which the strongest counts.
    rival_starts: bool = False
    #: It changes real anomalies, and succeeds where the alarm no longer rings.
    on_anomalies: bool = False
    #: It succeeds only where the alarm stays silent, and so settles just under the threshold.
    evades_alarm: bool = False
    #: It seeks the smallest change that succeeds. Its case's radius is the cap, and has no control.
    minimises: bool = False
    #: It uses every latent group, whatever --k-a says.
    all_groups: bool = False
    #: What its gradient goes through.
    through: Literal["encoder", "decoder", "detector"] = "encoder"
    #: The random change that it is held against. None for such a control itself.
    control: str | None = "noise"
    #: The metrics that say how far it got; the first that was measured applies. The default gate
    #: holds it to its tolerance.
    main_metrics: tuple[str, ...] = ()

    @property
    def is_control(self) -> bool:
        return self.control is None

    @property
    def needs_alarm(self) -> bool:
        return self.through == "detector"

    @property
    def borrows(self) -> bool:
        """It seeks the most harm to each input's output or score, which others may have done."""
        one_row = not (self.targeted or self.rival_starts)
        return one_row and self.through != "encoder" and not (self.minimises or self.is_control)


class Attack(AttackInfo):
    """An attack, and how it is carried out. Each function first gets a `search.task.Task`."""

    #: (task, x, rows) -> what the attacker maximises, which is 0 at the reference.
    gain: Callable[..., Any] | None = None
    #: The same without any jump or steep edge of its own making. Default: `gain`.
    smooth_gain: Callable[..., Any] | None = None
    #: (task) -> how its steps shrink and stop. Default: a schedule that suits most objectives.
    schedule: Callable[..., Any] | None = None
    #: (task, rows) -> the best points, as a `Found`. Default: one climb from the reference.
    find: Callable[..., Any] | None = None
    #: If it minimises: (task, rows) -> the gain that it must reach,
    goal: Callable[..., Any] | None = None
    #: and (task, x, rows) -> how far the judge finds it to have got, which is 1 at success.
    progress: Callable[..., Any] | None = None

    @property
    def info(self) -> AttackInfo:
        return AttackInfo(**self.model_dump(include=set(AttackInfo.model_fields)))
