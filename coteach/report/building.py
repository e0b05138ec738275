"""Filling the page's template."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coteach.core.files import write_atomically
from coteach.core.mlflow_uris import tracking_and_registry
from coteach.core.storage import Location
from coteach.report import figures, tallies
from coteach.report.comparison import compare
from coteach.report.evidence import Evidence
from coteach.report.fallback_evidence import evidence_from_files
from coteach.report.pages import fill, mending_commands
from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import AUDIT, BASELINE, FINAL, FINAL_REFIT, LINEAR, SEARCHES, TEACHER, title
from coteach.runs.stored_run import StoredRun
from coteach.runs.summary import Summary

FEW_TRIALS = 20

Importances = Mapping[str, Mapping[str, float]]
"""Optuna's, by search and parameter."""


class ClassRow(NamedTuple):
    number: int
    scored: int | None
    recall: float | None
    given: int
    unflagged: float | None
    kept: float | None


def write_report(
    run: StoredRun, summary: Summary, importances: Importances, file: Location | None = None
) -> Location:
    stored = run.folder.evidence
    evidence = Evidence.read(stored) if stored.exists() else evidence_from_files(run.folder, summary)
    write_atomically(file := file or run.folder.report, render(run, summary, evidence, importances).encode())
    return file


def render(run: StoredRun, summary: Summary, evidence: Evidence, importances: Importances) -> str:
    comparison, failures = compare(summary, evidence), evidence.failures
    with figures.style():
        split = comparison.split
        plots = {
            "scores": figures.scores(
                {r.title: r.scores[split] for r in comparison.rows.values() if r.scores}
            ),
            "calibration": failures and figures.calibration(failures.calibration),
            "against_k": evidence.curves and figures.against_k(evidence.curves),
        }
        search = _search(run, summary, importances)
    return fill(
        "report.html",
        run.folder,
        summary,
        evidence,
        metric=summary.metric.replace("_", " "),
        comparison=comparison,
        plots=plots,
        class_rows=_class_rows(evidence),
        calibration_error=failures and tallies.calibration_error(failures.calibration),
        is_pre_cleaned="pre_cleaning" in run.folder.record.notes,
        search=search,
        times=_times(run, summary),
        commands=_commands(run, summary, evidence),
    )


def _class_rows(evidence: Evidence) -> list[ClassRow]:
    """The worst first."""
    failures, rows = evidence.failures, []
    for number, (given, flagged) in enumerate(zip(evidence.given, evidence.flagged, strict=True)):
        scored = failures.images[number] if failures else None
        recall = failures.correct[number] / scored if failures and scored else None
        kept = evidence.kept_shares[number] if evidence.kept_shares else None
        rows.append(ClassRow(number, scored, recall, given, 1 - flagged / given if given else None, kept))
    return sorted(rows, key=lambda row: (2 if row.recall is None else row.recall, row.unflagged or 0))


def _search(run: StoredRun, summary: Summary, importances: Importances) -> dict[str, Any]:
    trials = {
        step: records
        for step, records in run.trials.items()
        if step not in (FINAL_REFIT, AUDIT) and ranked(records)
    }
    chosen = summary.results[FINAL].trials
    leaders = [id for step, result in summary.results.items() if step != BASELINE for id in result.trials]
    return {
        "steps": [
            {
                "name": step,
                "trials": len(trials[step]),
                "is_small": len(trials[step]) < FEW_TRIALS,
                "best": ranked(trials[step])[0],
                "importances": importances[step],
                "slices": figures.slices(trials[step]),
            }
            for step in SEARCHES
            if step in trials
        ],
        "curves": trials and figures.learning_curves(trials, chosen),
        "final": _ancestry(_fitted(run) | trials, chosen),
        "lineage": trials and figures.lineage(_fitted(run) | trials, chosen, leaders),
    }


def _ancestry(trials: dict[str, list[TrialRecord]], chosen: list[str]) -> list[tuple[TrialRecord, bool]]:
    """The final model's trials and then their ancestors, each with whether it is one of the former."""
    by_id, ids = {record.id: record for records in trials.values() for record in records}, list(chosen)
    for id in ids:
        ids += [parent for parent in (by_id[id].parents if id in by_id else ()) if parent not in ids]
    return [(by_id[id], id in chosen) for id in ids if id in by_id]


def _fitted(run: StoredRun) -> dict[str, list[TrialRecord]]:
    return {step: ranked(run.ledger.trials(step)) for step in (LINEAR, TEACHER)}


def _times(run: StoredRun, summary: Summary) -> dict[str, float]:
    steps = {title(step): seconds for step, seconds in run.folder.record.finished_steps.items()}
    return steps | {"Preparing, and between steps": max(0, summary.seconds - sum(steps.values()))}


def _commands(run: StoredRun, summary: Summary, evidence: Evidence) -> dict[str, str]:
    model, folder = summary.model, run.folder
    store = ["--tracking-uri", model.tracking_uri]
    (tracking, registry) = tracking_and_registry(model.tracking_uri)
    environment = ["env", f"MLFLOW_TRACKING_URI={tracking}", f"MLFLOW_REGISTRY_URI={registry}"]
    config, database = (str(f) if isinstance(f, Path) else f.name for f in (folder.config, folder.studies))
    commands = {
        "predict": ["coteach", "predict", model.uri, "images/", *store, "--output", "predictions.csv"],
        "export": ["coteach", "export", model.uri, *store, "--output", "model.onnx"],
        "serve": [*environment, "mlflow", "models", "serve", "-m", model.uri, "--env-manager", "local"],
        "repeat": ["coteach", "run", config, "--out", "another-folder"],
        "dashboard": ["optuna-dashboard", f"sqlite:///{database}"],
    }
    return {name: shlex.join(words) for name, words in commands.items()} | {
        **mending_commands(folder, evidence),
        "load": model.loading_code(model.uri),
        "where": "" if isinstance(folder.path, Path) else str(folder.path),
    }
