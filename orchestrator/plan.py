"""What a run's config means to do: the parts that `coteach status` shows, and their shares of the time."""

from typing import NamedTuple

from coteach.auditing.settings import AuditSettings
from coteach.core.settings import unflatten, validated
from coteach.runs.record import RunRecord
from coteach.runs.steps import (
    AUDIT,
    BASELINE,
    ENSEMBLE,
    FINAL_REFIT,
    FINALISTS,
    REFIT,
    REGISTER,
    RELABEL,
    STAGE_ONE,
    STAGE_TWO,
    TEACHER,
    round_name,
)
from orchestrator.config.schema import Config

# These only have a share of the time: a search whose best trials go further, and the last round.
SCREENING, LAST_RELABEL = "screening", "last_relabel"
# A sweep's share of the training time that is left, if after stage two there are relabel rounds, only the
# audit's folds, or neither.
TIME_SHARES: dict[str, tuple[float, float, float]] = {
    BASELINE: (0.12, 0.2, 0.2),
    STAGE_ONE: (0.4, 0.6, 0.75),
    SCREENING: (0.25, 0.45, 0.45),
    REFIT: (0.25, 0.4, 0.55),
    FINALISTS: (0.25, 0.4, 0.55),
    STAGE_TWO: (0.15, 0.4, 1),
    RELABEL: (0.55, 0, 0),
    LAST_RELABEL: (0.65, 0, 0),
    FINAL_REFIT: (0.25, 0, 0),
}
LAST_RELABEL_BEFORE_A_REFIT = 0.85
JUDGING_SHARE = 0.55
"""That of the folds that judge beside a teacher, which come before the relabel rounds."""


class Part(NamedTuple):
    """It is a sweep if it has trials."""

    name: str
    trials: int = 0
    epochs: int = 0


def planned_parts(config: Config) -> list[Part]:
    one = config.stage_one
    two = config.stage_two
    relabel = config.relabel
    refit_epochs = config.ensemble.refit_epochs
    return [
        Part(BASELINE, config.baseline.trials, one.epochs + one.further_epochs),
        *[Part(TEACHER)] * config.has_teacher,
        Part(STAGE_ONE, one.trials, one.epochs),
        *[Part(REFIT, two.pair_from_top, one.epochs)] * bool(one.subset),
        *[Part(FINALISTS, min(one.finalists, one.trials), one.further_epochs)] * bool(one.further_epochs),
        Part(STAGE_TWO, two.trials, two.epochs),
        *[Part(AUDIT, config.audit.folds, config.audit.epochs)] * config.folds_beside_teacher,
        *(Part(round_name(number + 1), relabel.trials, relabel.epochs) for number in range(relabel.rounds)),
        *[Part(FINAL_REFIT, relabel.trials, refit_epochs)] * bool(relabel.rounds and refit_epochs),
        *[Part(AUDIT, config.audit_folds, config.audit.epochs)] * bool(config.audit_folds),
        Part(ENSEMBLE),
        Part(REGISTER),
    ]


def recorded_config(record: RunRecord) -> Config:
    """A stored run's settings of training. It reads none of the run's inputs, which may be gone."""
    of_training = (
        Config.model_fields.keys() - AuditSettings.model_fields.keys() - {"pre_cleaning", "warm_start"}
    )
    sections = {name: section for name, section in unflatten(record.settings).items() if name in of_training}
    return validated(
        Config,
        [sections, {"backbone": {"name": "stored", "pretrained": "backbone.weights" in record.inputs}}],
    )


def time_share(sweep: str, relabels: bool, audits: bool, refits: bool = False) -> float:
    """What one sweep does not use goes to the later ones."""
    if sweep in (LAST_RELABEL, FINAL_REFIT) and not audits:
        return LAST_RELABEL_BEFORE_A_REFIT if refits and sweep == LAST_RELABEL else 1
    return TIME_SHARES[sweep][0 if relabels else 1 if audits else 2]
