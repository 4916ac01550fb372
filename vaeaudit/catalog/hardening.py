"""The settings of `vaeaudit harden`, and every tuned number of its training with the reason."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from vaeaudit.catalog.option import AUDITED, Option, Options
from vaeaudit.catalog.settings import Number

Share = Annotated[Number, Field(gt=0, lt=1)]


class TrainingSettings(Options):
    """What hardening takes beside the settings of its audits."""

    max_loss: Annotated[
        Share,
        Option(AUDITED, "SHARE", "Clean MS-SSIM may fall so far; RMSE rise 5 to 7 times as far."),
    ] = 0.01
    max_shift: Annotated[
        Share, Option(AUDITED, "SHARE", "Of its length, a clean code may move so far beyond its σ.")
    ] = 0.05
    updates: Annotated[
        Annotated[int, Field(ge=1, le=10**8)] | None,
        Option(AUDITED, "N", "Batches to train on. Default: by model size."),
    ] = None


@dataclass(frozen=True)
class Course:
    """How much training suits a model of some size."""

    updates: int
    batch: int
    #: Held-out inputs on which clean quality is watched, and those of them that are attacked.
    watched: int
    attacked: int
    #: How often that is done.
    checks: int
    #: The peak rate is that at which one update by the gradient's sign moves clean codes this far,
    #: in squared allowances. A short course of small batches has no time to undo such a move.
    first_move: float = 3.0


COURSES: dict[str, Course] = {
    "small": Course(3000, 32, watched=512, attacked=48, checks=12),
    "medium": Course(600, 16, watched=128, attacked=16, checks=6),
    "large": Course(240, 4, watched=64, attacked=4, checks=3, first_move=0.1),
}

#: An RMSE that is 5% higher is about as plain to see as an MS-SSIM that is 1% lower.
RMSE_PER_MSSSIM = 5.0
#: On images it is only a guard, under the default gate's 10% by about the width of its interval.
IMAGE_RMSE_PER_MSSSIM = 7.0
#: The share of the allowance to steer for. The rest is for the noise of the measure.
AIM = 0.85
#: The training attack's steps, in radii. The first is long, since it starts from noise.
ATTACK_STEPS = (2.0, 1.0, 0.5)
#: The loss is the root of an attack's drift plus this, which gives it a finite slope at 0.
SMOOTH_BELOW = 0.01
#: The training radius, as a share of the radius that breaks held-out inputs at the time.
RADIUS_SHARE = 1.1
#: Steps of the attack on held-out inputs, and how fast it changes an input's radius at first.
WATCH_STEPS, WATCH_GROWTH = 16, 0.25
#: The highest peak rate, as a share of each weight's RMS.
HIGHEST_RATE = 0.03
#: The share of the updates over which the rate rises. It then falls to 0 in a line.
WARM_UP = 0.05
#: The weight of the clean term: its limits, and its logarithm's largest step.
CLEAN_WEIGHT_LIMITS, CLEAN_WEIGHT_STEP = (0.1, 1000.0), 0.05
#: A batch steers with at most so many times the wanted drift. A rare code jumps at any change.
LARGEST_EXCESS = 4.0
#: Clean quality is measured so many times for each attack on held-out inputs, which costs more.
STEERS_PER_CHECK = 4
#: The weights that are judged are an average over about this share of the updates.
AVERAGED = 0.02
#: bfloat16 is used if its rounding moves the codes less than this, in squared allowances.
HARMLESS_ROUNDING = 0.01
