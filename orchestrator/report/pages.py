"""What the pages of a run and of an audit share. It imports no plotting library."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.ingest import corrections
from orchestrator.report.evidence import Evidence
from orchestrator.runs.folder import RunFolder
from orchestrator.runs.steps import title
from orchestrator.runs.summary import AuditSummary, Summary
from stored_data.files import write_atomically
from stored_data.spreadsheet import as_line
from stored_data.storage import Location

LONGEST_NAME = 60


def fill(
    template: str, folder: RunFolder, summary: Summary | AuditSummary, evidence: Evidence, **more: Any
) -> str:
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
    return templates.get_template(template).render(
        summary=summary,
        evidence=evidence,
        names=list(map(_short, summary.classes)),
        review=_review(folder, summary.classes, evidence),
        **more,
    )


def write_audit_report(
    folder: RunFolder, summary: AuditSummary, evidence: Evidence, file: Location | None = None
) -> Location:
    commands = {
        "correct": with_corrections("audit", folder, evidence),
        "train": with_corrections("run", folder, evidence),
    }
    page = fill("audit.html", folder, summary, evidence, commands=commands)
    write_atomically(file := file or folder.report, page.encode())
    return file


def with_corrections(command: str, folder: RunFolder, evidence: Evidence) -> str:
    """The command line that applies the page's decisions after the earlier ones."""
    config = str(folder.config) if isinstance(folder.config, Path) else folder.config.name
    files = [*evidence.corrections, _decisions_file(folder)]
    return shlex.join(
        ["coteach", command, config, *(word for file in files for word in ("--corrections", file))]
    )


def _percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 16]}…{name[-15:]}"


def _decisions_file(folder: RunFolder) -> str:
    return f"corrections-{folder.state.id[:8]}.csv"


def _review(folder: RunFolder, classes: Sequence[str], evidence: Evidence) -> dict[str, Any]:
    """For the page's script. Cells are ready for the CSV file, so that the script escapes nothing."""
    counts = Counter(number for s in evidence.suspects for number in (s.given, s.suggested))
    return {
        "file": _decisions_file(folder),
        "header": as_line(corrections.COLUMNS),
        "classes": {number: as_line([classes[number]]) for number in counts},
        "rows": [(as_line([suspect.id]), suspect.given, suspect.suggested) for suspect in evidence.suspects],
        "counts": dict(sorted(counts.items())),
    }
