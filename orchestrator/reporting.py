"""`coteach report`, and the report at the end of a run, with `optuna.db` beside it."""

from coteach.core.errors import InputError
from coteach.core.storage import Location
from coteach.report.building import write_report
from coteach.report.evidence import Evidence
from coteach.report.pages import write_audit_report
from coteach.runs.steps import SEARCHES
from coteach.runs.stored_run import StoredRun, open_audit, open_run
from coteach.runs.summary import AuditSummary, Summary
from orchestrator.sweep.studies import importances, save_studies


def report_run(run: StoredRun, summary: Summary, file: Location | None = None) -> Location:
    return write_report(
        run, summary, {step: importances(run, step) for step in SEARCHES if step in run.trials}, file
    )


def rebuild_report(out: str, file: Location | None = None) -> Location:
    if audit := open_audit(out):
        return write_audit_report(
            audit, AuditSummary.read(audit.summary), Evidence.read(audit.evidence), file
        )
    run = open_run(out)
    if not run.folder.summary.exists():
        raise InputError(
            f"The run in {run.folder.path} has not finished. `coteach status` shows where it stands."
        )
    summary = Summary.read(run.folder.summary)
    if not file and not run.folder.studies.exists():  # It can hold notes from optuna-dashboard.
        save_studies(run, summary.metric)
    return report_run(run, summary, file)
