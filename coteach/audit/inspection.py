"""The inspect step: near copies, leaks from val and test, scenes, and images of no class."""

from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.audit.mirroring import left_and_right_matter
from coteach.audit.workspace import Workspace
from coteach.data.dataset import Dataset
from coteach.data.findings import FINDINGS_FILE, Findings, write_skipped
from coteach.data.inspected import POOL, Inspected, Rows
from coteach.data.prepared import PreparedData
from coteach.data.thumbnails import sketch_rows, thumbnails
from coteach.quality.copies import SKETCH_SIDE, group_pictures
from coteach.quality.inspection import Inspection
from coteach.quality.sampling import grouping_by, grouping_of
from coteach.runs.inspection import load_inspection, save_inspection
from coteach.runs.steps import INSPECT
from orchestrator.execution.tasks import explaining_failure, on_workers, results_of
from trainables.inference.feature_jobs import Features, inspect_features

AnyWorkspace = TypeVar("AnyWorkspace", bound=Workspace)

PIXELS_PER_TASK = 20_000 * 256**2
IMAGES_PER_TASK = 200_000
# Different images that are smaller than this can be as alike as copies, so there the pixels must be equal.
SMALLEST_SIDE_OF_NEAR_COPIES, THUMBNAIL_SIDE = 24, 32


def inspect_images(run: AnyWorkspace, dataset: Dataset) -> AnyWorkspace:
    """The same run, on the images that stay."""
    if run.config.inspection.copies or _looks_for_outliers(run) or dataset.review.no_class:
        with run.step(INSPECT):
            if not run.folder.inspection.exists():
                save_inspection(_inspect(run, dataset), run.folder.inspection)
        inspected = Inspected(run.data, load_inspection(run.folder.inspection))
    elif not (inspected := run.inspected).changes_anything:
        return run
    if not inspected.changes_anything:
        return replace(run, narrowed_by=inspected)

    selection, folder = inspected.selection(), inspected.folder
    selection.store(run.data.folder, folder)
    narrowed = replace(run, data=PreparedData(folder), narrowed_by=inspected)
    selection.store(run.images, narrowed.images)
    if run.has_features:
        selection.store(run.features, narrowed.features)
    write_skipped(run.folder.skipped, Findings.read(folder / FINDINGS_FILE).skipped)
    run.terminal.say(
        f"Inspection: {len(inspected.outliers):,} images of no class and {len(inspected.leaks_L2):,} "
        f"near copies of val or test images leave train. "
        f"Groups of copies within it: {len(inspected.groups):,}. "
        f"Independent scenes: about {inspected.scenes:,}."
    )
    return narrowed


def _looks_for_outliers(run: Workspace) -> bool:
    """Under synthetic noise the search would see the labels before they are spoiled."""
    return run.config.inspection.outliers and run.has_features and not run.config.noise.kind


def _inspect(run: Workspace, dataset: Dataset) -> Inspection:
    clusters_N = _group_copies(run) if run.config.inspection.copies else None
    copies = Inspected.of_copies(run.data, clusters_N)
    found, is_given_N = copies.found, ~(copies.is_scored_N | copies.is_leak_N)
    is_reviewed_N, is_junk_N = (
        pc.is_in(copies.pool.index["id"], pa.array(ids, pa.string())).to_numpy() & is_given_N
        for ids in (dataset.review.ids, dataset.review.no_class)
    )
    is_junk_N |= np.isin(found.clusters_N, found.clusters_N[is_junk_N]) & is_given_N & ~is_reviewed_N
    finds = run.config.inspection.copies and not run.config.noise.kind, bool(_looks_for_outliers(run))
    if any(finds):
        rows = np.flatnonzero(~(copies.came_in("test") | copies.is_leak_N | is_junk_N))
        features = Features(run.features if run.has_features else run.images, run.config.data.cache, None)
        trusted_N, groups_N = (copies.is_scored_N | is_reviewed_N)[rows], grouping_by(found.clusters_N[rows])
        job = partial(inspect_features, features, rows, trusted_N, groups_N, *finds)
        (judged,) = results_of(run, [job], "looking for scenes and images of no class")
        pairs_P2 = np.r_[
            np.c_[rows, rows[judged.scenes_N]], np.c_[np.arange(len(copies.pool)), found.clusters_N]
        ]
        found = replace(
            found, scenes_N=grouping_of(pairs_P2, len(copies.pool)), outlier_detector=judged.outlier_detector
        )
        found.is_outlier_N[rows], found.outlier_scores_N[rows] = judged.is_outlier_N, judged.outlier_scores_N
    found.is_outlier_N[is_junk_N], found.outlier_scores_N[is_junk_N] = True, 1
    return found


def _group_copies(run: Workspace) -> Rows:
    """Where left and right matter, as for digits, a mirror image is another picture."""
    pool, side, work = run.data.joined(POOL[1:]), run.data.manifest.stored_size, "looking for copies"
    size, rows = min(IMAGES_PER_TASK, PIXELS_PER_TASK // side**2), range(len(pool))
    sketch = partial(sketch_rows, run.images, run.config.data.cache, POOL[1:])
    jobs = [partial(sketch, rows[start : start + size]) for start in rows[::size]]
    with run.terminal.progress(work.capitalize(), None), explaining_failure(run, work):
        if len(jobs) == 1:
            parts = {0: sketch_rows(run.data.folder, None, POOL[1:], rows, {})}
        else:
            parts = dict(on_workers(run, jobs))
        sketches_NHW, digests_N = map(np.concatenate, zip(*(parts[n] for n in sorted(parts)), strict=True))
        if side < SMALLEST_SIDE_OF_NEAR_COPIES:
            return grouping_by(digests_N)
        larger = partial(thumbnails, pool, side=int(np.clip(side // 2, SKETCH_SIDE, THUMBNAIL_SIDE)))
        mirrors = run.config.augmentation.flip and not left_and_right_matter(run.data)
        return group_pictures(sketches_NHW, grouping_by(digests_N), larger, mirrors)
