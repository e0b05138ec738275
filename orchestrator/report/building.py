"""Filling the page's template."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from orchestrator.config.locations import tracking_and_registry
from orchestrator.errors import InputError
from orchestrator.ingest import corrections
from orchestrator.report import figures, studies, tallies
from orchestrator.report.comparison import compare
from orchestrator.report.earlier import evidence_from_files
from orchestrator.report.evidence import Evidence
from orchestrator.runs.ledger import TrialRecord, ranked
from orchestrator.runs.steps import BASELINE, FINAL, LINEAR, TEACHER, planned_parts, title
from orchestrator.runs.stored_run import StoredRun, open_run
from orchestrator.runs.summary import Summary
from stored_data.files import write_atomically
from stored_data.spreadsheet import as_line
from stored_data.storage import Location

LONGEST_NAME = 60
FEW_TRIALS = 20


class ClassRow(NamedTuple):
    number: int
    scored: int | None
    recall: float | None
    given: int
    unflagged: float | None
    kept: float | None


def rebuild_report(out: str, file: Location | None = None) -> Location:
    run = open_run(out)
    if not run.folder.summary.exists():
        raise InputError(
            f"The run in {run.folder.path} has not finished. `coteach status` shows where it stands."
        )
    summary = Summary.read(run.folder.summary)
    if not file and not run.folder.studies.exists():  # It can hold notes from optuna-dashboard.
        studies.save_studies(run, summary.metric)
    return write_report(run, summary, file)


def write_report(run: StoredRun, summary: Summary, file: Location | None = None) -> Location:
    stored = run.folder.evidence
    evidence = Evidence.read(stored) if stored.exists() else evidence_from_files(run.folder, summary)
    write_atomically(file := file or run.folder.report, render(run, summary, evidence).encode())
    return file


def render(run: StoredRun, summary: Summary, evidence: Evidence) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "percent": _percent,
        "points": lambda gain: f"{100 * gain:+z.1f}".replace("-", "−"),
        "number": lambda count: "-" if count is None else f"{count:,.0f}",
        "step": title,
    }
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
        search = _search(run, summary)
    return templates.get_template("report.html").render(
        summary=summary,
        evidence=evidence,
        metric=summary.metric.replace("_", " "),
        names=list(map(_short, summary.classes)),
        comparison=comparison,
        plots=plots,
        review=_review(run, summary, evidence),
        class_rows=_class_rows(evidence),
        calibration_error=failures and tallies.calibration_error(failures.calibration),
        is_pre_cleaned="pre_cleaning.source" in run.folder.state.identity or run.plan.has_teacher,
        search=search,
        times=_times(run, summary),
        commands=_commands(run, summary, evidence),
    )


def _percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 16]}…{name[-15:]}"


def _decisions_file(run: StoredRun) -> str:
    return f"corrections-{run.folder.state.id[:8]}.csv"


def _review(run: StoredRun, summary: Summary, evidence: Evidence) -> dict[str, Any]:
    """For the page's script. Cells are ready for the CSV file, so that the script escapes nothing."""
    counts = Counter(number for s in evidence.suspects for number in (s.given, s.suggested))
    return {
        "file": _decisions_file(run),
        "header": as_line(corrections.COLUMNS),
        "classes": {number: as_line([summary.classes[number]]) for number in counts},
        "rows": [(as_line([suspect.id]), suspect.given, suspect.suggested) for suspect in evidence.suspects],
        "counts": dict(sorted(counts.items())),
    }


def _class_rows(evidence: Evidence) -> list[ClassRow]:
    """The worst first."""
    failures, rows = evidence.failures, []
    for number, (given, flagged) in enumerate(zip(evidence.given, evidence.flagged, strict=True)):
        scored = failures.images[number] if failures else None
        recall = failures.correct[number] / scored if failures and scored else None
        kept = evidence.kept_shares[number] if evidence.kept_shares else None
        rows.append(ClassRow(number, scored, recall, given, 1 - flagged / given if given else None, kept))
    return sorted(rows, key=lambda row: (2 if row.recall is None else row.recall, row.unflagged or 0))


def _search(run: StoredRun, summary: Summary) -> dict[str, Any]:
    competing = [part.name for part in planned_parts(run.plan, lambda step: step.result_title)]
    trials = {step: records for step, records in run.trials.items() if step in competing and ranked(records)}
    chosen = summary.results[FINAL].trials
    leaders = [id for step, result in summary.results.items() if step != BASELINE for id in result.trials]
    return {
        "steps": [
            {
                "name": step,
                "trials": len(trials[step]),
                "is_small": len(trials[step]) < FEW_TRIALS,
                "best": ranked(trials[step])[0],
                "importances": studies.importances(run, step),
                "slices": figures.slices(trials[step]),
            }
            for step in studies.SEARCHES
            if step in trials
        ],
        "curves": trials and figures.learning_curves(trials, chosen),
        "lineage": trials and figures.lineage(_fitted(run) | trials, chosen, leaders),
    }


def _fitted(run: StoredRun) -> dict[str, list[TrialRecord]]:
    return {step: ranked(run.ledger.trials(step)) for step in (LINEAR, TEACHER)}


def _times(run: StoredRun, summary: Summary) -> dict[str, float]:
    steps = {title(step): seconds for step, seconds in run.folder.state.finished_steps.items()}
    return steps | {"Preparing, and between steps": max(0, summary.seconds - sum(steps.values()))}


def _commands(run: StoredRun, summary: Summary, evidence: Evidence) -> dict[str, str]:
    model, folder = summary.model, run.folder
    store, (tracking, registry) = (
        ["--tracking-uri", model.tracking_uri],
        tracking_and_registry(model.tracking_uri),
    )
    config, database = (str(f) if isinstance(f, Path) else f.name for f in (folder.config, folder.studies))
    reviewed = [
        word for file in [*evidence.corrections, _decisions_file(run)] for word in ("--corrections", file)
    ]
    commands = {
        "predict": ["coteach", "predict", model.uri, "images/", *store, "--output", "predictions.csv"],
        "export": ["coteach", "export", model.uri, *store, "--output", "model.onnx"],
        "serve": [
            "env",
            f"MLFLOW_TRACKING_URI={tracking}",
            f"MLFLOW_REGISTRY_URI={registry}",
            "mlflow",
            "models",
            "serve",
            "-m",
            model.uri,
            "--env-manager",
            "local",
        ],
        "repeat": ["coteach", "run", config, "--out", "another-folder"],
        "correct": ["coteach", "run", config, *reviewed],
        "dashboard": ["optuna-dashboard", f"sqlite:///{database}"],
    }
    return {name: shlex.join(words) for name, words in commands.items()} | {
        "load": model.loading_code(model.uri),
        "where": "" if isinstance(folder.path, Path) else str(folder.path),
    }
