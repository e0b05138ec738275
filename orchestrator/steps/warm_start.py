"""With `--from`: taking over the earlier run's best networks, wherever they cannot flatter a score."""

from functools import partial

import numpy as np

from coteach.data.image_table import LEARNT
from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import AUDIT, BASELINE, FINALISTS, RELABEL, STAGE_ONE
from orchestrator.earlier_run import EarlierRun
from orchestrator.execution.run import Run
from trainables.inference.jobs import carry_over

NOTE = "warm_start"


def carry_networks_over(run: Run, earlier: EarlierRun) -> None:
    """Those of the final refit stay behind, as they have learnt the validation images."""
    table, path = run.table, earlier.stored.folder.path
    is_scored_N = np.isin(np.arange(len(table)), table.rows_of("val", "test"))
    learnt = np.isin(table.clusters_N[is_scored_N], table.clusters_N[table.earlier_roles_N == LEARNT]).sum()
    if earlier.table is None or learnt:
        cause = (
            f"they have learnt {learnt:,} of today's val or test images"
            if learnt
            else "it is of an old release"
        )
        _say(run, f"The search starts from that of {path}, but not from its networks: {cause}.")
        return
    numbers = {name: number for number, name in enumerate(earlier.table.classes)}
    rows_C, wanted = [numbers.get(name, -1) for name in table.classes], _best_networks(run, earlier)
    jobs = {
        record.id: partial(
            carry_over, path / str(record.checkpoint), run.member_spec(record.params), rows_C, file
        )
        for records in wanted.values()
        for record in records
        if not (file := run.folder.carried_over(record.id)).exists()
    }
    run.do_all(list(jobs.values()), "taking over the earlier networks", run.executor.on_cpus())
    for step, records in wanted.items():
        run.carried[step] = [_as_today(run, x) for x in records if run.folder.carried_over(x.id).exists()]
    if not len(run.carried[AUDIT]) == len(earlier.stored.trials.get(AUDIT, ())) == run.config.audit.folds:
        run.carried[AUDIT] = []
    new = f" New classes: {rows_C.count(-1):,}." * (-1 in rows_C)
    _say(
        run,
        f"The search starts from that of {path}, "
        f"with {sum(map(len, run.carried.values()))} of its networks.{new}",
    )


def search_history(run: Run, earlier: EarlierRun | None) -> list[TrialRecord]:
    """The earlier trials of stage one that lie in today's search space, best first."""
    records = ranked(earlier.stored.trials.get(STAGE_ONE, [])) if earlier else []
    return [record for record in records if run.config.stage_one.space.holds(record.params)]


def _best_networks(run: Run, earlier: EarlierRun) -> dict[str, list[TrialRecord]]:
    trials, config = earlier.stored.trials, run.config
    relabelled = [
        record for step, records in trials.items() if step.startswith(RELABEL) for record in records
    ]
    best_first = {
        BASELINE: (ranked(trials.get(BASELINE, [])), 1),
        STAGE_ONE: (
            search_history(run, earlier),
            min(config.stage_one.trials, config.stage_two.pair_from_top),
        ),
        FINALISTS: (ranked(trials.get(FINALISTS, [])), 0 if relabelled else config.stage_one.finalists),
        AUDIT: (trials.get(AUDIT, []), config.audit.folds),
        RELABEL: (ranked(relabelled), config.relabel.trials),
    }
    return {step: [x for x in records if x.checkpoint][:most] for step, (records, most) in best_first.items()}


def _as_today(run: Run, record: TrialRecord) -> TrialRecord:
    """Without the trial that it had started from there. New classes may forbid mirroring or turning."""
    symmetries = {} if record.step == BASELINE else run.folder.record.symmetries
    dropped = "start", "member", *["augmentation.turn"] * bool(symmetries)
    params = {key: value for key, value in record.params.items() if key not in dropped}
    return record.model_copy(update={"params": params | symmetries})


def _say(run: Run, note: str) -> None:
    run.folder.record.notes[NOTE] = note
    run.terminal.say(note)
