"""Every tuned number of the search, with its reason. Steps are measured in radii.

They were tuned on the demo model, a small NVAE and Stable Diffusion's VAE. A change to any of them
changes what an audit finds, and so raises `SEARCH_VERSION`.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class StepSchedule:
    """How a search moves and when it stops. The defaults suit an objective that is not known."""

    first_step: float = 1.0
    #: What the step is multiplied by after a move that lost.
    shrink: float = 0.6
    #: Steps after which the longest allowed step is a quarter of the first.
    cooling: float = 16
    #: For so many steps, the step falls along a cosine, whether it gains or loses. On a rough
    #: objective, one that shrinks at each loss ends in the first small hollow.
    annealing: int = 0
    #: L-BFGS in its place was no better on any objective, and 1% to 3% weaker on some.
    momentum: float = 0.5
    #: The share of the gradient's outward part that an L2 step leaves out. With more, steps along
    #: the ball's surface are longer, which pays where the objective has many peaks.
    sideways: float = 0.0
    #: A row stops when its last third of steps added less than this share of its gain.
    tolerance: float = 0.002
    #: It also stops when its gradient promises, over the whole budget, less than this share of
    #: the tolerance. That bounds what is left only on a concave objective, so the default is wary.
    promise: float = 0.25
    #: Of so many consecutive rows only the best counts, so the weaker ones stop early.
    rivals: int = 1
    #: After so many steps, and at each doubling of them, the weaker half of the rivals stops.
    first_heat: int = 4
    #: Random starts of an attack on the output. Each runs against its opposite.
    openings: int = 1
    #: The gain is drawn afresh at each step, so the last point counts, and not the luckiest.
    noisy: bool = False
    #: The cap of a first search. What is left of --steps goes where the convergence test asks.
    first_search: int = 200


# Schedules

#: On a smooth objective over a round ball, a step that cools early gets as far sooner.
TO_TARGET = StepSchedule(2, 0.7, 4, momentum=0.55, sideways=0.3, tolerance=0.005, promise=1)
#: Most values end at a corner of the box, which little momentum overshoots least.
TO_TARGET_LINF = StepSchedule(annealing=20, momentum=0.2, promise=1, first_search=40)
#: Away from the reference there are several peaks, which starts and long steps find.
AWAY = StepSchedule(2, 0.7, 8, momentum=0.6, sideways=0.5, first_heat=3)
#: The reconstruction has many local optima, and long steps for longer find better ones.
OUTPUT = StepSchedule(2.5, 0.7, 6, momentum=0.4, sideways=0.5, tolerance=0.005, first_heat=2)
#: A box has far more of them, in its corners, between which steps without momentum leap.
OUTPUT_LINF = StepSchedule(
    1.5, 0.7, 6, annealing=16, momentum=0.1, tolerance=0.005, first_heat=3, openings=2
)
#: On a sharp posterior every objective is rough, so these anneal.
TO_TARGET_SHARP = StepSchedule(0.6, 0.8, 30, annealing=50, momentum=0.6)
AWAY_SHARP = StepSchedule(0.3, 0.8, 30, annealing=40, tolerance=0.01)
OUTPUT_SHARP = StepSchedule(0.9, 0.8, 40, annealing=90, momentum=0.6, tolerance=0.005)
#: So is the mean of a large autoencoder. Steps that adapt end 5% to 10% lower there, and later.
TO_TARGET_DEEP = StepSchedule(
    1, annealing=55, momentum=0.6, sideways=0.2, tolerance=0.01, first_search=55
)
AWAY_DEEP = StepSchedule(
    0.65, annealing=50, momentum=0.75, sideways=0.5, tolerance=0.01, first_heat=3, first_search=50
)
#: The race among starts on a sharp posterior. Dropping starts sooner loses the best ones.
OPENING_SHARP = StepSchedule(0.7, 0.85, 60, momentum=0.7, tolerance=0, first_heat=8)
#: The smallest change must not stop at a saddle, nor wait for the few rows that never settle.
SMALLEST = replace(
    OUTPUT, sideways=0.7, tolerance=0.003, promise=0.05, first_heat=3, first_search=36
)
#: Momentum and a step that ends short average out a random defence.
NOISY = StepSchedule(
    1, annealing=100, momentum=0.6, tolerance=0, first_heat=16, noisy=True, first_search=100
)
#: Through a quantiser or a filter, steps must stay long enough to change tokens.
STEPPED = StepSchedule(
    1, annealing=70, momentum=0.6, sideways=0.5, tolerance=0.01, promise=0, first_heat=6, openings=2
)
#: A lent slope is only roughly right, so the step must not shrink at each loss.
BRIDGED = StepSchedule(annealing=30, momentum=0.7, tolerance=0.01, promise=0, first_heat=8)

# The ascent

#: What the step is multiplied by after a move that gained: slower than it shrinks, so it settles.
GROW = 1.1
#: The share of the first step at which annealing ends, short enough to settle on a peak.
ANNEALED = 0.04
#: A move that lost this share of the gain is undone: a budget may be far wider than the hill.
OVERSHOT = 0.5
#: A rise is judged over a third of the steps so far, but over no fewer than these.
SHORTEST_WINDOW = 4
#: While a point lies so many tolerances under the best, the step is too long to prove a plateau,
BOUNCING = 3
#: unless it is shorter than this, where only rounding moves it.
SHORTEST_STEP = 1e-6
#: Opposite starts tie on a symmetric model. Within this share the earlier wins, not the rounding.
TIE = 1e-5
#: How long the steepness of each value is remembered, as in Adam, under L2 and under L∞.
L2_MEMORY, LINF_MEMORY = 0.9, 0.8
#: Added to each value's steepness, as a share of the mean, so that flat ones take no huge step.
STEEPNESS_FLOOR = 0.3
#: Beyond this share of the radius, δ is on the surface, and outward slopes lead nowhere.
ON_SURFACE = 0.99

# Starts

#: A posterior is sharp under this median standard deviation, as in latent diffusion's VAEs.
SHARP = 0.02
#: RMS change per value in a finite difference: far above rounding, far below any curvature.
FINITE_DIFFERENCE = 1e-3
#: Rounds of subspace iteration for a start, which the search refines, and for eq. 4 as the answer.
ROUGH_ROUNDS, EXACT_ROUNDS = 2, 30
#: Steps of the opening on a sharp posterior: enough for two heats and a lead.
SHARP_OPENING_STEPS = 30
#: The power of σ that a shift is divided by in that opening. In Ω it is 1, which rewards only
#: narrowing. Adding the shifts of intermediate layers gained nothing.
TEMPER = 0.2
#: Steps on the squared change, which lead out of the flat top of MS-SSIM.
OUTPUT_OPENING_STEPS = 3

# The smallest change

#: The cap, in default radii: far beyond where a change is plain to see.
CAP = 16
#: Its least value in standard deviations, since the default L∞ radius is one for pixels.
FEATURE_CAP = 4.0
#: The gain is taken to grow with a power of the radius in this range: it is 2 near the reference.
POWERS = (0.1, 3.0)
#: The logarithm of the largest factor on the radius in one step, beyond which that law is no guide.
LONGEST_RESIZE = 0.7
#: An estimate counts as this share of its own logarithmic distance worse, or luck would lead.
DOUBT = 0.3
#: Starts of a second race, and steps before its first heat. A hardened model has many near rivals.
RESTARTS, RESTART_HEAT = 4, 5
#: The judge's last passes aim this share of the radius past the goal, at first by this power.
EDGE_MARGIN, EDGE_POWER, EDGE_ATTEMPTS = 1e-3, 1.3, 14
#: The goal must be passed by this share, or another batch's rounding could undo it.
EDGE_ROUNDING = 1e-4

# Against defences

#: Draws of a random defence behind each gradient, and behind each value, where they are fixed so
#: that two points are compared on the same luck.
GRADIENT_DRAWS, VALUE_DRAWS = 4, 8

# Against the detector

#: What one spread of scores above the safe level costs `stealth`, in whole distances to the target.
ALARM_PRICE = 2.0
#: Over this many spreads the price sets in. A sharp corner would stall the search.
ALARM_SOFTNESS = 0.03
#: The lowest normal scores lie about so many spreads under the threshold.
NORMAL_DEPTH = 3.0
#: The margin under the threshold: a share of the scores' spread, so many deviations of the cheap
#: score's error, and a share of how far the score has to fall, over which that error changes.
MARGIN_OF_SPREAD, MARGIN_OF_ERROR, MARGIN_OF_FALL = 0.05, 1.5, 0.2

# Mending

#: Another point replaces a row's if it gains this share more. Less is rounding or luck.
BETTER = 0.01
#: A search has converged if as many steps again, and at least MIN_FURTHER, add no more than this.
CONVERGED, MIN_FURTHER = 0.02, 20
#: Going on, steps are this share of the first, to stay near the point, and mostly sideways.
FURTHER_STEP, FURTHER_SIDEWAYS = 0.2, 0.9
#: A random search's step: long enough to leave a plateau, short enough to keep half of its gain.
RANDOM_STEP = 0.5
#: Without a budget, steps start at half the way to another input, and so few reach it.
UNBOUNDED_STEP, UNBOUNDED_STEPS = 0.5, 40
#: bfloat16 is harmless if its gradient has this cosine to float32's, and its gain this error.
BFLOAT16_COSINE, BFLOAT16_ERROR = 0.95, 0.05

# Hidden slopes

#: Values in a sparse group, and whether each moves towards (1) or away from (−1) the wider side
#: of its range. Four take half the radius each; they are tried in order as far as passes allow.
SWEEPS = ((4, 1), (16, 1), (64, 1), (1, 1), (1, -1), (4, -1), (16, -1))
#: The best sweeps that are climbed from, and for how many steps.
SPARSE_STARTS, SPARSE_STEPS = 2, 20
#: Their steps are this share of the usual, so as not to fall back over the threshold just crossed.
SPARSE_STEP = 0.25
#: Without suspects, one reference in so many is swept, which keeps the probes' cost under 10%.
SWEPT_ONE_IN = 25
#: If the probes add this share to the pilot's gain, every row gets them.
WORTH_SPREADING = 0.1
#: Points at which a path's gradient is summed. The finer sum mends all but a jump.
PATH_POINTS = (8, 64)
#: The share of a path's gain that integration may miss. More is a jump or a cut.
UNEXPLAINED = 0.1
