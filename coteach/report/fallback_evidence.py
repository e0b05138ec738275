"""Evidence for a run that has no `evidence.json`, from the files that every finished run has."""

import numpy as np

from coteach.auditing.label_issues import read_label_issues
from coteach.core.files import FormatError
from coteach.report import gallery
from coteach.report.evidence import Agreement, Evidence, Scored, Suspect
from coteach.runs.folder import RunFolder
from coteach.runs.summary import Summary


def evidence_from_files(folder: RunFolder, summary: Summary) -> Evidence:
    numbers = {name: number for number, name in enumerate(summary.classes)}
    splits = list[Scored](["val", "test"])
    ids, given, issues = zip(*read_label_issues(folder.label_issues), strict=True)
    if not numbers.keys() >= {*given, *(issue.alternative for issue in issues)}:
        raise FormatError(f"{folder.label_issues} has been edited. The MLflow run has the original.")
    given_N, suggested_N = np.array(
        [[numbers[a], numbers[b.alternative]] for a, b in zip(given, issues, strict=True)]
    ).T
    scores_N = np.array([issue.score for issue in issues])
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
