"""A run's steps, in order. One that an earlier command finished returns its stored result."""

from coteach.auditing.examining import examine
from coteach.auditing.mirroring import check_mirroring
from coteach.data.run_data import PIXELS
from coteach.runs.steps import BASELINE, RELABEL, STAGE_ONE, STAGE_TWO, TEACHER
from coteach.runs.summary import Summary
from orchestrator.config.trials import searched_losses
from orchestrator.execution.node_checks import require_ready_nodes
from orchestrator.execution.run import Run
from orchestrator.inputs import Inputs
from orchestrator.pre_cleaning import pre_clean_with
from orchestrator.steps.audit import audit_given_labels
from orchestrator.steps.baseline import train_baseline
from orchestrator.steps.conclude import conclude
from orchestrator.steps.ensemble import choose_final
from orchestrator.steps.evidence import gather_evidence
from orchestrator.steps.final_refit import refit_with_trusted
from orchestrator.steps.folds import judge_beside_teacher
from orchestrator.steps.forecast import announce_duration
from orchestrator.steps.publishing import publish_datasets
from orchestrator.steps.register import register
from orchestrator.steps.relabel import relabel_rounds
from orchestrator.steps.scoring import score_and_export
from orchestrator.steps.stage_one import sweep_stage_one
from orchestrator.steps.stage_two import sweep_stage_two
from orchestrator.steps.symmetries import find_symmetries
from orchestrator.steps.teacher import fit_teacher
from orchestrator.steps.warm_start import carry_networks_over, search_history
from orchestrator.steps.withholding import training_pays, withhold_labels
from orchestrator.sweep.damage import mend_run
from orchestrator.sweep.extending import version_that_stays


def run_steps(run: Run, inputs: Inputs, started: float) -> Summary:
    mend_run(run)
    publish_datasets(run)
    run.upload(run.prepared.folder, PIXELS)
    if run.is_joined:
        require_ready_nodes(run, searched_losses(run.config))
    announce_duration(run)
    check_mirroring(run)
    if inputs.earlier:
        run.table = inputs.earlier.mark(run.table)
    examine(run)
    withhold_labels(run)
    find_symmetries(run, inputs.earlier)
    if inputs.earlier:
        carry_networks_over(run, inputs.earlier)
    if inputs.external:
        pre_clean_with(run, inputs.external)

    candidates = {BASELINE: train_baseline(run), TEACHER: fit_teacher(run)}
    candidates[STAGE_ONE] = sweep_stage_one(run, candidates[BASELINE], search_history(run, inputs.earlier))
    if training_pays(run, candidates):
        if not run.carried.get(RELABEL):  # Those have been through Co-teaching already.
            candidates[STAGE_TWO] = sweep_stage_two(run, candidates[STAGE_ONE], candidates[BASELINE])
        judge_beside_teacher(run, candidates)
        candidates[RELABEL] = relabel_rounds(run, candidates)

    chosen = choose_final(run, candidates)
    final = refit_with_trusted(run, chosen)
    audit = audit_given_labels(run, chosen)
    scores = score_and_export(run, final)
    model = version_that_stays(run.folder, final.trials, final.refitted) or register(run, final, scores)
    with run.without_failing("evidence", "The report lacks its pictures and some figures"):
        gather_evidence(run, final, audit, scores)
    return conclude(run, final, audit, scores, model, started)
