"""What a step asks of the sweep machinery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from optuna import Trial

from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import title
from orchestrator.config.schema import EarlyStopping
from search_spaces.space import Params
from trainables.specs import CoTeaching, Schedule, Supervised


@dataclass(frozen=True, kw_only=True)
class SweepPlan:
    step: str
    trials: int
    epochs: int
    schedule: Schedule
    early_stopping: EarlyStopping = field(default_factory=lambda: EarlyStopping(enabled=False))
    suggest: Callable[[Trial], Params]
    """Draws one trial's parameters, `learning_rate` among them."""
    starting_points: Sequence[Params] = ()
    history: Sequence[TrialRecord] = ()
    """An earlier run's trials, from which the search learns as from its own."""
    warm_starts: Sequence[TrialRecord] = ()
    """An earlier run's trials. The first ones here take their parameters, and go on from their weights."""
    method: Callable[[Params], Supervised | CoTeaching]
    parents: Callable[[Params], Sequence[TrialRecord]] = lambda params: ()
    """The trials whose checkpoints these parameters start from."""
    uses_pre_cleaned: bool = False
    withholds: bool = False
    """Its trials leave out the images whose labels are withheld, if there are any."""
    prefers_late_epochs: bool = False
    """With cleaned targets, a last epoch that is within a standard error of the best one is the safer bet."""
    needs_every_trial: bool = False
    """Under a time budget, the trials then share the step's time equally."""
    keep: int = 3
    """How many of the best trials keep their weights."""
    subset: int | None = None
    """Train on about this many images only."""
    may_diverge: bool = False
    """The run goes on without this step if every trial diverges. Trials that fail still stop it."""
    score_to_beat: float | None = None
    """After the first few trials, more start only if one of them has clearly beaten this on validation."""
    time_share: float = 1
    """The step's share of what is left of the time budget."""
    may_be_skipped: bool = False
    """The step is left out if the time budget is spent. Other steps still train one trial for an epoch."""

    @property
    def title(self) -> str:
        return title(self.step)
