"""What the report shows of the labels and the images. A run and an audit share it."""

from collections.abc import Iterable
from itertools import takewhile

import numpy as np
from PIL import Image

from coteach.audit.label_issues import LabelIssues
from coteach.audit.workspace import Workspace
from coteach.core.spreadsheet import write_csv
from coteach.data.dataset import Dataset
from coteach.data.findings import FINDINGS_FILE, Findings
from coteach.data.inspected import POOL, Rows
from coteach.data.originals import Originals
from coteach.data.votes import numbered_votes
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import score_annotators
from coteach.report import gallery, tallies
from coteach.report.evidence import Annotator, Evidence, ImageFindings, Shown, Suspect

MAX_OUTLIERS, MAX_GROUPS, MAX_PER_GROUP, MAX_LEAKS, MAX_ANNOTATORS = 120, 40, 4, 20, 1000


def label_evidence(run: Workspace, dataset: Dataset, issues: LabelIssues) -> Evidence:
    inspected, classes = run.inspected, len(run.data.manifest.classes)
    given_N, (suggested_N, of_given_N) = issues.given_N, issues.verdict.predictions
    is_open_N = issues.is_flagged_N & ~inspected.found.is_outlier_N[issues.rows_N]
    chosen = gallery.choose(given_N, -of_given_N, is_open_N)
    outliers, leaks = inspected.outliers[:MAX_OUTLIERS], list(inspected.leaks_L2[:MAX_LEAKS])
    groups = [_with_each_label(group, inspected.pool.labels) for group in inspected.groups[:MAX_GROUPS]]
    pictures = _pictures(run, dataset, np.concatenate([outliers, *leaks, *groups]), gallery.SIDE)
    large = _pictures(run, dataset, issues.rows_N[chosen], gallery.SIDE_OF_A_SUSPECT)
    ids, labels_N, is_test_N = inspected.pool.index["id"], inspected.pool.labels, inspected.came_in("test")

    def shown(rows: Iterable[int]) -> list[Shown]:
        return [
            Shown(
                id=ids[row].as_py(),
                label=None if labels_N[row] == UNLABELLED else labels_N[row],
                split="test" if is_test_N[row] else "val" if inspected.is_scored_N[row] else "train",
                picture=pictures[row],
            )
            for row in rows
        ]

    suspects = (
        Suspect(
            id=ids[row].as_py(),
            given=given_N[at],
            suggested=suggested_N[at],
            score=1 - of_given_N[at],
            picture=large[row],
        )
        for at, row in zip(chosen, issues.rows_N[chosen].tolist(), strict=True)
    )
    skipped = Findings.read(run.data.folder / FINDINGS_FILE).skipped
    images = ImageFindings(
        looked_for_outliers=bool(inspected.found.outlier_detector),
        outliers=len(inspected.outliers),
        leaks=sum((item.split, item.kind) == ("train", "duplicate") for item in skipped),
        groups=len(inspected.groups),
        conflicting_groups=sum(map(inspected.has_conflict, inspected.groups)),
        copies=sum(len(group) - 1 for group in inspected.groups),
        shown_outliers=shown(outliers),
        shown_leaks=list(map(shown, leaks)),
        shown_groups=list(map(shown, groups)),
    )
    return Evidence(
        given=np.bincount(given_N, minlength=classes).tolist(),
        flagged=np.bincount(given_N[issues.is_flagged_N], minlength=classes).tolist(),
        suspects=gallery.within_budget(suspects),
        corrections=list(run.config.data.corrections),
        noise=tallies.confusions(issues.verdict.counts_CC),
        images=images if run.narrowed_by else None,
        annotators=_annotators(run, dataset, issues)[:MAX_ANNOTATORS],
    )


def _annotators(run: Workspace, dataset: Dataset, issues: LabelIssues) -> list[Annotator]:
    """Also writes `annotators.csv`."""
    if dataset.votes is None or not run.votes:
        return []
    ids = run.inspected.pool.index["id"].take(issues.rows_N)
    votes, names = numbered_votes(dataset.votes, ids, run.data.manifest.classes)
    scores = score_annotators(votes, issues.verdict.as_beliefs(issues.given_N))
    if scores:
        rows = ([names[who], str(count), *(f"{x:.4f}" for x in rate)] for who, count, rate in scores)
        write_csv(run.folder.annotators, ["annotator", "labels", "error_rate", "lowest", "highest"], rows)
    return [Annotator(name=names[who], labels=count, error_rate=rate) for who, count, rate in scores]


def _with_each_label(group: Rows, labels_N: Rows) -> Rows:
    """A few of a group, and among them its different labels."""
    different = np.sort(np.unique(labels_N[group], return_index=True)[1])
    return np.r_[group[different], np.delete(group, different)][:MAX_PER_GROUP]


def _pictures(run: Workspace, dataset: Dataset, rows: Rows, side: int) -> dict[int, str]:
    """Of the pool's rows. From the originals while there is time, and then from the prepared squares."""
    prepared, start, pictures = run.inspected.prepared, 0, dict[int, str]()
    if not len(rows):
        return pictures
    with run.terminal.progress("Fetching the suspect images", None):
        for name in filter(prepared.manifest.all_counts.get, POOL):
            split = prepared.split(name)
            own = np.unique(rows[(start <= rows) & (rows < start + len(split))]) - start
            originals = () if run.budget.overrun else Originals(dataset.sources[name], split).at(own)
            in_time = takewhile(lambda _: not run.budget.overrun, originals)
            found = {row: gallery.thumbnail(content, side, run.network.framing) for row, content in in_time}
            for row in own.tolist():
                pictures[start + row] = found.get(row) or gallery.data_uri(
                    Image.fromarray(split.gather(np.array([row]))[0]), side
                )
            start += len(split)
    return pictures
