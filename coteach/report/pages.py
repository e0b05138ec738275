"""What the pages of a run and of an audit share. It imports no plotting library."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from coteach.core.files import write_atomically
from coteach.core.spreadsheet import ESCAPED_STARTS
from coteach.core.storage import Location
from coteach.data.decisions import COLUMNS_OF_THE_REPORT
from coteach.report.evidence import Evidence
from coteach.runs.folder import RunFolder
from coteach.runs.steps import title
from coteach.runs.summary import AuditSummary, Summary

PAGE = Path(__file__).with_name("page")
LONGEST_NAME = 60


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": _percent,
        "points": lambda gain: f"{100 * gain:+z.1f}".replace("-", "−"),
        "number": lambda count: "-" if count is None else f"{count:,.0f}",
        "step": title,
    }
    environment.globals["asset"] = lambda name: Markup((PAGE / name).read_text("utf-8"))
    return environment


def fill(
    template: str, folder: RunFolder, summary: Summary | AuditSummary, evidence: Evidence, **more: Any
) -> str:
    return (
        templates()
        .get_template(template)
        .render(
            summary=summary,
            evidence=evidence,
            names=list(map(_short, summary.classes)),
            data=_review(folder, summary.classes, evidence),
            **more,
        )
    )


def write_audit_report(
    folder: RunFolder, summary: AuditSummary, evidence: Evidence, file: Location | None = None
) -> Location:
    page = fill("audit.html", folder, summary, evidence, commands=mending_commands(folder, evidence))
    write_atomically(file := file or folder.report, page.encode())
    return file


def mending_commands(folder: RunFolder, evidence: Evidence) -> dict[str, str]:
    files = [*evidence.corrections, _decisions_file(folder)]
    return {
        "correct": with_corrections("run", folder, files),
        "review": shlex.join(["coteach", "review", str(folder.path)]),
        "clean": shlex.join(["coteach", "clean", str(folder.path), "--output", "cleaned.parquet"]),
    }


def with_corrections(command: str, folder: RunFolder, files: Sequence[str]) -> str:
    """The folder's own settings, with these corrections."""
    file = folder.given_settings if folder.given_settings.exists() else folder.config
    config = str(file) if isinstance(file, Path) else file.name
    return shlex.join(
        ["coteach", command, config, *(word for file in files for word in ("--corrections", file))]
    )


def _percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 16]}…{name[-15:]}"


def _decisions_file(folder: RunFolder) -> str:
    return f"corrections-{folder.record.id[:8]}.csv"


def _review(folder: RunFolder, classes: Sequence[str], evidence: Evidence) -> dict[str, Any]:
    """For the page's script."""
    return {
        "file": _decisions_file(folder),
        "columns": COLUMNS_OF_THE_REPORT,
        "escaped": ESCAPED_STARTS,
        "classes": classes,
        "items": [suspect.model_dump() for suspect in evidence.suspects],
    }
