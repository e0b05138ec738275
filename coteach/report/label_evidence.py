"""What the report shows of the labels and the images. A run and an audit share it."""

from collections.abc import Callable, Iterable
from itertools import takewhile

import numpy as np
from PIL import Image

from coteach.auditing import splitting
from coteach.auditing.label_issues import of_training_images
from coteach.auditing.workspace import Workspace
from coteach.core.spreadsheet import write_csv
from coteach.data.image_table import SPLITS, ImageTable
from coteach.data.originals import Originals
from coteach.quality.label_audit import LabelAudit
from coteach.quality.types import UNLABELLED, Labels
from coteach.quality.votes import score_annotators
from coteach.report import gallery, tallies
from coteach.report.evidence import Annotator, Evidence, ImageFindings, Shown, Suspect
from coteach.runs.folder import RunFolder

MAX_OUTLIERS, MAX_GROUPS, MAX_PER_GROUP, MAX_LEAKS, MAX_ANNOTATORS = 120, 40, 4, 20, 1000


def label_evidence(
    work: Workspace, audit: LabelAudit, has_time: Callable[[], bool] = lambda: True
) -> Evidence:
    """While it `has_time`, the pictures are from the original files. Also writes `annotators.csv`."""
    images, audit = of_training_images(work.table, audit)
    given_N, rows_N, classes = audit.given_N, images.prepared_rows_N, len(images.classes)
    chosen = gallery.choose(given_N, -audit.of_given_N, audit.is_flagged_N & ~images.is_outlier_N)
    pictures = _pictures(work, rows_N[chosen], gallery.SIDE_OF_A_SUSPECT, has_time)
    suspects = (
        Suspect(
            id=images.ids_N[at].as_py(),
            given=given_N[at],
            suggested=audit.alternatives_N[at],
            score=1 - audit.of_given_N[at],
            picture=pictures[rows_N[at]],
        )
        for at in chosen
    )
    return Evidence(
        given=np.bincount(given_N, minlength=classes).tolist(),
        flagged=np.bincount(given_N[audit.is_flagged_N], minlength=classes).tolist(),
        suspects=gallery.within_budget(suspects),
        corrections=list(work.config.data.corrections),
        noise=tallies.confusions(audit.counts_CC),
        images=_image_findings(work, has_time) if work.folder.inspection.exists() else None,
        annotators=_annotators(work.folder, images, audit)[:MAX_ANNOTATORS],
    )


def _image_findings(work: Workspace, has_time: Callable[[], bool]) -> ImageFindings:
    table, labels_N, is_scored_N = work.table, work.table.labels_N, work.table.is_scored_N
    outliers, groups = splitting.ranked_outliers(table), splitting.groups_of_copies(table)
    leaks = list(splitting.find_leaks(table)[:MAX_LEAKS])
    examples = [_with_each_label(group, labels_N) for group in groups[:MAX_GROUPS]]
    pictures = _pictures(
        work, np.concatenate([outliers[:MAX_OUTLIERS], *leaks, *examples]), gallery.SIDE, has_time
    )

    def shown(rows: Iterable[int]) -> list[Shown]:
        return [
            Shown(
                id=table.ids_N[row].as_py(),
                label=None if labels_N[row] == UNLABELLED else labels_N[row],
                split=SPLITS[table.origins_N[row]] if is_scored_N[row] else "train",
                picture=pictures[row],
            )
            for row in rows
        ]

    return ImageFindings(
        looked_for_outliers=bool(work.outlier_detector),
        outliers=len(outliers),
        leaks=sum(
            x.split == "train" and x.kind in ("duplicate", "shared_group") for x in work.findings.skipped
        ),
        groups=len(groups),
        conflicting_groups=sum(splitting.has_conflict(labels_N[group]) for group in groups),
        copies=sum(len(group) - 1 for group in groups),
        shown_outliers=shown(outliers[:MAX_OUTLIERS]),
        shown_leaks=list(map(shown, leaks)),
        shown_groups=list(map(shown, examples)),
    )


def _annotators(folder: RunFolder, images: ImageTable, audit: LabelAudit) -> list[Annotator]:
    names, votes = images.annotators, images.votes
    if scores := score_annotators(votes, audit.as_beliefs()) if votes else []:
        rows = ([names[who], str(count), *(f"{x:.4f}" for x in rate)] for who, count, rate in scores)
        write_csv(folder.annotators, ["annotator", "labels", "error_rate", "lowest", "highest"], rows)
    return [Annotator(name=names[who], labels=count, error_rate=rate) for who, count, rate in scores]


def _with_each_label(group: Labels, labels_N: Labels) -> Labels:
    """A few of a group, and among them its different labels."""
    different = np.sort(np.unique(labels_N[group], return_index=True)[1])
    return np.r_[group[different], np.delete(group, different)][:MAX_PER_GROUP]


def _pictures(work: Workspace, rows: Labels, side: int, has_time: Callable[[], bool]) -> dict[int, str]:
    """By row. An image whose original file is not read is shown as its prepared square."""
    with work.terminal.progress("Fetching the suspect images", None):
        originals = Originals(work.dataset, work.table).at(rows) if len(rows) and has_time() else ()
        in_time, squares = takewhile(lambda _: has_time(), originals), work.prepared.everything()
        found = {row: gallery.thumbnail(content, side, work.manifest.framing) for row, content in in_time}
        return {
            row: found.get(row) or gallery.data_uri(Image.fromarray(squares.gather(np.array([row]))[0]), side)
            for row in rows.tolist()
        }
