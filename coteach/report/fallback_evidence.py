"""Evidence for a run that has no `evidence.json`, from the files that every finished run has."""

import numpy as np

from coteach.core.files import FormatError
from coteach.core.spreadsheet import read_own_csv
from coteach.report import gallery
from coteach.report.evidence import Agreement, Evidence, Scored, Suspect
from coteach.runs.folder import RunFolder
from coteach.runs.summary import Summary


def evidence_from_files(folder: RunFolder, summary: Summary) -> Evidence:
    numbers, splits = (
        {name: number for number, name in enumerate(summary.classes)},
        list[Scored](["val", "test"]),
    )
    try:
        rows = [
            (id, numbers[a], numbers[more[6] if len(more) > 6 else b], float(score))
            for id, a, b, score, *more in read_own_csv(folder.label_issues)
        ]
        ids, given_N, suggested_N, scores_N = (
            np.array(column, object if n == 0 else None) for n, column in enumerate(zip(*rows, strict=True))
        )
    except (KeyError, ValueError):
        raise FormatError(
            f"{folder.label_issues} has been edited. The MLflow run has the original."
        ) from None
    is_flagged_N = given_N != suggested_N
    return Evidence(
        agreement={
            split: Agreement(images=summary.counts[split]) for split in splits if summary.counts[split]
        },
        given=np.bincount(given_N, minlength=len(numbers)).tolist(),
        flagged=np.bincount(given_N[is_flagged_N], minlength=len(numbers)).tolist(),
        suspects=gallery.within_budget(
            Suspect(id=ids[row], given=given_N[row], suggested=suggested_N[row], score=scores_N[row])
            for row in gallery.choose(given_N, scores_N, is_flagged_N)
        ),
    )
