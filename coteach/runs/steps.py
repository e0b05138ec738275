"""The one table of a run's steps. The pipeline, the status, the time budget, resuming and the report read it.

To add a step, write its function in a module of `stages`, and give it a row here. Functions are named as
text, so that reading the table loads neither them nor Ray.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from orchestrator.config.schema import Config

# These names are stored: in trials' ids, `run.json`, `summary.json` and MLflow.
FEATURES, BASELINE, STAGE_ONE, REFIT, STAGE_TWO = "features", "baseline", "stage_one", "refit", "stage_two"
RELABEL, FINAL, AUDIT, ENSEMBLE, REGISTER = "relabel", "final", "audit", "ensemble", "register"
INSPECT, TEACHER, LINEAR, FINAL_REFIT = "inspect", "teacher", "linear", "final_refit"
# These only have a share of the time: stage one's search on a subset, and a round that no other can follow.
SUBSET, LAST_RELABEL = "subset", "last_relabel"

LAST_RELABEL_BEFORE_A_REFIT = 0.85

CANDIDATES = "candidates"
"""A step can read this: by name, the trials of each earlier step that has a `result_title`."""


class Part(NamedTuple):
    """What is timed, and shown by `coteach status`. It is a sweep if it has trials."""

    name: str
    trials: int = 0
    epochs: int = 0


class TimeShare(NamedTuple):
    """A sweep's share of the training time that is left, by what the run has after stage two."""

    with_relabelling: float
    with_only_an_audit: float
    with_neither: float


@dataclass(frozen=True)
class Step:
    name: str
    function: str
    """It is called with the run, and then with what the step `reads`."""
    reads: tuple[str, ...] = ()
    """What earlier steps have returned, by their names, or one of the pipeline's own inputs."""
    parts: Callable[["Config"], list[Part]] = lambda config: []
    settings: str | None = None
    """Its section of the config, if `parts` reads one."""
    time_shares: Mapping[str, TimeShare] = field(default_factory=dict)
    result_title: str | None = None
    """If it has one, the step returns ranked trials, which compete for the final model."""
    is_optional: bool = False
    """Without any trial, it has no row among the results."""
    is_lent: bool = False
    """Runs of a grid share its trials, if they differ only in later steps' settings."""
    loss_if_it_fails: str | None = None
    """If given, a fault in the step does not fail the run, and leaves this note."""
    replaces_the_run: bool = False
    """It returns the run that later steps are given."""


def round_name(number: int) -> str:
    return f"{RELABEL}_{number}"


def _stage_one_parts(config: "Config") -> list[Part]:
    stage = config.stage_one
    refit = [Part(REFIT, config.stage_two.pair_from_top, stage.epochs)] if stage.subset else []
    return [Part(STAGE_ONE, stage.trials, stage.epochs), *refit]


def _relabel_parts(config: "Config") -> list[Part]:
    stage = config.relabel
    return [Part(round_name(number + 1), stage.trials, stage.epochs) for number in range(stage.rounds)]


def _final_refit_parts(config: "Config") -> list[Part]:
    stage, epochs = config.relabel, config.ensemble.refit_epochs
    return [Part(FINAL_REFIT, stage.trials, epochs)] if stage.rounds and epochs else []


STEPS = (
    Step("upload", "orchestrator.steps.distribute:distribute_images"),
    Step("preflight", "orchestrator.execution.preflight:check_nodes"),
    Step("mirroring", "coteach.audit.mirroring:check_mirroring"),
    Step(FEATURES, "coteach.audit.features:compute_features"),
    Step(INSPECT, "coteach.audit.inspection:inspect_images", reads=("dataset",), replaces_the_run=True),
    Step("labels", "coteach.audit.labels:settle_labels", reads=("external", "dataset")),
    Step(
        BASELINE,
        "orchestrator.steps.baseline:train_baseline",
        parts=lambda config: [Part(BASELINE, config.baseline.trials, config.stage_one.epochs)],
        settings="baseline",
        time_shares={BASELINE: TimeShare(0.12, 0.2, 0.2)},
        result_title="Baseline (cross-entropy)",
        is_lent=True,
    ),
    Step(
        TEACHER,
        "orchestrator.steps.teacher:fit_teacher",
        parts=lambda config: [Part(TEACHER)] * config.has_teacher,
        settings="teacher",
        result_title="Teacher",
        is_optional=True,
        is_lent=True,
    ),
    Step(
        STAGE_ONE,
        "orchestrator.steps.stage_one:sweep_stage_one",
        reads=(BASELINE,),
        parts=_stage_one_parts,
        settings="stage_one",
        time_shares={
            STAGE_ONE: TimeShare(0.4, 0.6, 0.75),
            SUBSET: TimeShare(0.25, 0.45, 0.45),
            REFIT: TimeShare(0.25, 0.4, 0.55),
        },
        result_title="Stage one (best trial)",
        is_lent=True,
    ),
    Step(
        STAGE_TWO,
        "orchestrator.steps.stage_two:sweep_stage_two",
        reads=(STAGE_ONE, BASELINE),
        parts=lambda config: [Part(STAGE_TWO, config.stage_two.trials, config.stage_two.epochs)],
        settings="stage_two",
        time_shares={STAGE_TWO: TimeShare(0.15, 0.4, 1)},
        result_title="Stage two (Co-teaching)",
    ),
    Step(
        RELABEL,
        "orchestrator.steps.relabel:relabel_rounds",
        reads=(CANDIDATES,),
        parts=_relabel_parts,
        settings="relabel",
        time_shares={RELABEL: TimeShare(0.55, 0, 0), LAST_RELABEL: TimeShare(0.65, 0, 0)},
        result_title="Relabel rounds (best trial)",
        is_optional=True,
    ),
    Step(FINAL, "orchestrator.steps.ensemble:choose_final", reads=(CANDIDATES,), settings="ensemble"),
    Step(
        FINAL_REFIT,
        "orchestrator.steps.final_refit:refit_with_trusted",
        reads=(FINAL,),
        parts=_final_refit_parts,
        time_shares={FINAL_REFIT: TimeShare(0.25, 0, 0)},
    ),
    Step(
        AUDIT,
        "orchestrator.steps.audit:audit_labels",
        reads=(FINAL,),
        parts=lambda config: (
            [Part(AUDIT, config.audit_folds, config.audit.epochs)] if config.audit_folds else []
        ),
        settings="audit",
    ),
    Step(
        ENSEMBLE,
        "orchestrator.steps.scoring:score_and_export",
        reads=(FINAL_REFIT, AUDIT),
        parts=lambda config: [Part(ENSEMBLE)],
    ),
    Step(
        REGISTER,
        "orchestrator.steps.register:register",
        reads=(FINAL_REFIT, ENSEMBLE, "dataset"),
        parts=lambda config: [Part(REGISTER)],
    ),
    Step(
        "evidence",
        "orchestrator.steps.evidence:gather_evidence",
        reads=("dataset", FINAL_REFIT, AUDIT, ENSEMBLE),
        loss_if_it_fails="The report lacks its pictures and some figures",
    ),
    Step(
        "summary",
        "orchestrator.steps.conclude:conclude",
        reads=(FINAL_REFIT, ENSEMBLE, REGISTER, "dataset", "started"),
    ),
)


def result_titles() -> dict[str, str]:
    """The rows of a summary's results, in order."""
    return {step.name: step.result_title for step in STEPS if step.result_title} | {FINAL: "Final"}


def planned_parts(config: "Config", wanted: Callable[[Step], object] = lambda step: True) -> list[Part]:
    return [part for step in STEPS if wanted(step) for part in step.parts(config)]


def time_share(sweep: str, relabels: bool, audits: bool, refits: bool = False) -> float:
    """What one sweep does not use goes to the later ones."""
    if sweep in (LAST_RELABEL, FINAL_REFIT) and not audits:
        return LAST_RELABEL_BEFORE_A_REFIT if refits and sweep == LAST_RELABEL else 1
    share = next(step.time_shares[sweep] for step in STEPS if sweep in step.time_shares)
    return share.with_relabelling if relabels else share.with_only_an_audit if audits else share.with_neither


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()
