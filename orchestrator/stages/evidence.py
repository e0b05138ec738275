"""Measuring what the report shows, while the images and the workers are at hand."""

from functools import partial
from itertools import takewhile

import numpy as np
from PIL import Image

from orchestrator.execution.tasks import Job, results_of
from orchestrator.execution.workspace import Workspace
from orchestrator.ingest.dataset import Dataset
from orchestrator.ingest.originals import Originals
from orchestrator.report import gallery, tallies
from orchestrator.report.evidence import Agreement, Curve, Evidence, Scored, Suspect
from orchestrator.report.intervals import measure_agreement
from orchestrator.runs.ledger import ranked
from orchestrator.runs.steps import FINAL, STAGE_ONE, STAGE_TWO
from orchestrator.stages.audit import Audit
from orchestrator.stages.ensemble import Choice
from orchestrator.stages.scoring import Scores
from stored_data.shards import SplitName
from trainables.inference.jobs import measure_kept_shares, score_kept_features

MAX_POINTS_PER_CURVE = 200
MAX_IMAGES_TO_SELECT_FROM = 100_000


def gather_evidence(run: Workspace, dataset: Dataset, choice: Choice, audit: Audit, scores: Scores) -> None:
    """Writes `evidence.json`."""
    classes, metric = len(run.data.manifest.classes), run.config.metric
    val_N = run.data.split("val").labels
    on_val = {step: run.val_probabilities(record).argmax(1) for step, record in choice.best_of_step.items()}
    agreement: dict[Scored, Agreement] = {
        "val": measure_agreement(
            scores.rival_val_predictions | on_val | {FINAL: choice.val_predictions}, val_N, metric
        )
    }
    if scores.test_confidence is None:
        found_NC = choice.val_probabilities
        failures = tallies.failures("val", val_N, found_NC.argmax(1), found_NC.max(1), classes)
    else:
        test_N = run.data.split("test").labels
        agreement["test"] = measure_agreement(scores.test_predictions, test_N, metric)
        failures = tallies.failures(
            "test", test_N, scores.test_predictions[FINAL], scores.test_confidence, classes
        )

    assert audit.images and audit.verdict
    given_N, ids = audit.images.labels, audit.images.index["id"].to_pylist()
    suggested_N, of_given_N = audit.verdict.predictions
    is_flagged_N, is_reviewed_N = suggested_N != given_N, np.array([id in dataset.review.ids for id in ids])
    rows = gallery.choose(given_N, -of_given_N, is_flagged_N & ~is_reviewed_N)
    curves, kept_shares = ([], None) if run.budget.overrun else _diagnose(run, choice)
    pictures = _pictures(run, dataset, rows)
    suspects = (
        Suspect(
            id=ids[r],
            given=given_N[r],
            suggested=suggested_N[r],
            score=1 - of_given_N[r],
            picture=pictures.get(r),
        )
        for r in rows
    )
    Evidence(
        agreement=agreement,
        given=np.bincount(given_N, minlength=classes).tolist(),
        flagged=np.bincount(given_N[is_flagged_N], minlength=classes).tolist(),
        suspects=gallery.within_budget(suspects),
        reviewed=(is_flagged_N & is_reviewed_N).sum(),
        corrections=list(run.config.data.corrections),
        noise=tallies.confusions(audit.verdict.counts_CC),
        failures=failures,
        kept_shares=kept_shares,
        curves=curves,
    ).save(run.folder.evidence)


def _pictures(run: Workspace, dataset: Dataset, rows: np.ndarray) -> dict[int, str | None]:
    """From the originals while there is time, and then from the prepared squares, which show less.

    Held-out rows follow train's.
    """
    starts: dict[SplitName, int] = {"train": 0, "val": run.data.manifest.counts["train"]}
    pictures: dict[int, str | None] = {}
    with run.terminal.progress("Fetching the suspect images", None):
        for name, start in starts.items():
            split = run.data.split(name)
            own = rows[(start <= rows) & (rows < start + len(split))] - start
            originals = () if run.budget.overrun else Originals(dataset.sources[name], split).at(own)
            for row, content in takewhile(lambda _: not run.budget.overrun, originals):
                pictures[start + row] = gallery.thumbnail(content)
            for row in own.tolist():
                if not pictures.get(start + row):
                    pictures[start + row] = gallery.data_uri(
                        Image.fromarray(split.gather(np.array([row]))[0])
                    )
    return pictures


def _diagnose(run: Workspace, choice: Choice) -> tuple[list[Curve], list[float | None] | None]:
    """The best trials' scores against k, and the share of each class that the best pair keeps."""
    config, inputs = run.config, (run.inputs, run.config.data.cache)
    nested = [
        r
        for r in ranked(run.ledger.trials(STAGE_ONE))
        if r.checkpoint and r.params["compression"] == "nested"
    ]
    records = {
        record.id: record for record in [*choice.best_of_step.values(), *nested[:1]] if not record.is_fitted
    }
    jobs: list[Job] = [
        partial(score_kept_features, list(map(run.checkpoint, records.values())), *inputs, config.metric)
    ]
    if pair := choice.best_of_step.get(STAGE_TWO):
        batch, steps = config.training.batch_size, config.training.max_steps_per_epoch
        images = min(MAX_IMAGES_TO_SELECT_FROM, batch * steps) if steps else MAX_IMAGES_TO_SELECT_FROM
        selection = images, batch // 2, pair.params["forget_rate"], config.stage_two.selection
        jobs.append(
            partial(measure_kept_shares, run.checkpoint(pair), *inputs, run.cleaned_labels, selection)
        )
    of_members, *shares = results_of(run, jobs, "examining the networks")
    curves = []
    for record, (compression, scores_K) in zip(records.values(), of_members, strict=True):
        kept = record.best.kept_features[0]
        counts = sorted(
            {kept, *np.geomspace(1, len(scores_K), MAX_POINTS_PER_CURVE).round().astype(int).tolist()}
        )
        scores = {k: round(float(scores_K[k - 1]), 4) for k in counts}
        curves.append(Curve(trial=record.id, compression=compression, kept=kept, scores=scores))
    return curves, [None if np.isnan(share) else share for share in shares[0].tolist()] if shares else None
