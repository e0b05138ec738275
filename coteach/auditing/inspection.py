"""The inspect step: near copies, leaks from val and test, scenes, and images of no class."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.auditing import splitting
from coteach.auditing.embeddings import open_view
from coteach.auditing.mirroring import left_and_right_matter
from coteach.auditing.teacher import Features, computing
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Allocation, LocalExecutor
from coteach.data.dataset import Dataset
from coteach.data.findings import write_skipped
from coteach.data.groups import first_of_each_group
from coteach.data.image_table import ImageTable
from coteach.data.prepared import PREPARED_SPLITS
from coteach.data.run_data import PIXELS, RunData
from coteach.data.source import is_among
from coteach.data.thumbnails import sketch_rows, thumbnails
from coteach.networks.specs import EncoderSpec
from coteach.quality.blending import View
from coteach.quality.copies import SKETCH_SIDE, group_pictures
from coteach.quality.inspection import Inspection, inspect
from coteach.quality.sampling import grouping_by, grouping_of, set_apart
from coteach.quality.types import Labels
from coteach.runs.step_results import load_inspection, save_inspection
from coteach.runs.steps import INSPECT

PIXELS_PER_TASK, IMAGES_PER_TASK = 20_000 * 256**2, 200_000
# Different images that are smaller than this can be as alike as copies, so there the pixels must be equal.
SMALLEST_SIDE_OF_NEAR_COPIES, THUMBNAIL_SIDE = 24, 32


def inspect_images(work: Workspace, table: ImageTable) -> ImageTable:
    """The table with what was found, and with its new splits. The workspace's findings follow suit."""
    if work.config.inspection.copies or _looks_for_outliers(work) or work.dataset.review.no_class:
        with work.step(INSPECT):
            if not work.folder.inspection.exists():
                save_inspection(_inspect(work, table), work.folder.inspection)
        found = load_inspection(work.folder.inspection)
        table, work.outlier_detector = table.with_inspection(found), found.outlier_detector
    if work.dataset.groups:
        table = table.with_groups(_groups_of(table, work.dataset))
    if not splitting.needs_new_splits(table):
        return table
    table = splitting.with_new_splits(table)
    work.findings = splitting.findings_after(table, work.findings)
    work.manifest = splitting.manifest_after(table, work.manifest, work.findings)
    write_skipped(work.folder.skipped, work.findings.skipped)
    work.terminal.say(
        f"Inspection: {len(splitting.ranked_outliers(table)):,} images of no class and "
        f"{len(splitting.find_leaks(table)):,} near copies of val or test images leave train. "
        f"Groups of copies within it: {len(splitting.groups_of_copies(table)):,}. "
        f"Independent scenes: about {splitting.count_scenes(table):,}."
    )
    return table


def _groups_of(table: ImageTable, dataset: Dataset) -> Labels:
    names = [
        (source.groups or pa.nulls(len(source), pa.string())).take(
            pc.index_in(table.ids_N.filter(table.came_in(split)), source.ids)
        )
        for split in PREPARED_SPLITS
        if (source := dataset.sources.get(split))
    ]
    return first_of_each_group(pa.concat_arrays(names))


def _looks_for_outliers(work: Workspace) -> bool:
    """Not in an experiment with injected noise, as the search would see the labels from before."""
    return work.config.inspection.outliers and work.has_features and not work.config.noise.kind


def _inspect(work: Workspace, table: ImageTable) -> Inspection:
    review = work.dataset.review
    clusters_N = _cluster_copies(work) if work.config.inspection.copies else table.clusters_N
    is_no_copy_N = is_among(table.ids_N, review.not_copies) & ~table.is_scored_N
    found = Inspection.of_copies(set_apart(clusters_N, is_no_copy_N))
    table = table.with_inspection(found)
    is_leak_N = splitting.is_leak(table)
    is_own_N = ~(table.is_scored_N | is_leak_N)
    is_junk_N = is_among(table.ids_N, review.no_class) & is_own_N
    not_junk = frozenset(id for id, label in review.ruled_out.items() if label is None)
    has_a_class_N = (table.is_reviewed_N | is_among(table.ids_N, not_junk)) & ~is_junk_N
    is_junk_N |= np.isin(found.clusters_N, found.clusters_N[is_junk_N]) & is_own_N & ~has_a_class_N
    finds = work.config.inspection.copies and not work.config.noise.kind, _looks_for_outliers(work)
    if any(finds):
        rows = np.flatnonzero(~(table.came_in("test") | is_leak_N | is_junk_N))
        encoder = work.encoder.embedding_spec(work.manifest)
        job = partial(_inspect_features, Features.at_hand(work), encoder, table.take(rows), *finds)
        judged = work.do(job, "looking for scenes and images of no class")
        pairs_P2 = np.r_[np.c_[rows, rows[judged.scenes_N]], np.c_[np.arange(len(table)), found.scenes_N]]
        found = replace(
            found, scenes_N=grouping_of(pairs_P2, len(table)), outlier_detector=judged.outlier_detector
        )
        found.is_outlier_N[rows], found.outlier_scores_N[rows] = judged.is_outlier_N, judged.outlier_scores_N
    found.is_outlier_N[has_a_class_N] = False
    found.is_outlier_N[is_junk_N], found.outlier_scores_N[is_junk_N] = True, 1
    return found


def _inspect_features(
    features: Features,
    encoder: EncoderSpec,
    images: ImageTable,
    finds_scenes: bool,
    finds_outliers: bool,
    allocation: Allocation,
) -> Inspection:
    arrays = features.of(images), images.labels_N, images.is_trusted_N, grouping_by(images.clusters_N)
    layers = (
        {encoder.input: View(open_view(features.data, images, encoder.input), encoder.widths)}
        if encoder.layers
        else {}
    )
    with computing({"CPU": allocation["CPU"]}):
        return inspect(*arrays, finds_scenes, finds_outliers, layers)


def _cluster_copies(work: Workspace) -> Labels:
    """Where left and right matter, as for digits, a mirror image is another picture."""
    side, rows = work.manifest.stored_size, range(len(work.table))
    size = min(IMAGES_PER_TASK, PIXELS_PER_TASK // side**2)
    is_small, here = len(rows) <= size, RunData(entries={PIXELS: work.prepared.folder})
    jobs = [
        partial(sketch_rows, here if is_small else work.data, rows[at : at + size]) for at in rows[::size]
    ]
    parts = work.do_all(
        jobs, "looking for copies", LocalExecutor(uses_gpu=False) if is_small else work.bulk_executor
    )
    sketches_NHW, digests_N = map(np.concatenate, zip(*parts, strict=True))
    if side < SMALLEST_SIDE_OF_NEAR_COPIES:
        return grouping_by(digests_N)
    larger = partial(
        thumbnails, work.prepared.everything(), side=int(np.clip(side // 2, SKETCH_SIDE, THUMBNAIL_SIDE))
    )
    mirrors = work.config.augmentation.flip and not left_and_right_matter(work.prepared)
    with work.terminal.progress("Looking for copies", None):
        return group_pictures(sketches_NHW, grouping_by(digests_N), larger, mirrors)
