"""Sending a run's datasets, and at the end its results and files, to MLflow."""

import re
import tempfile
from pathlib import Path

from coteach.runs.steps import FINAL
from coteach.runs.summary import Summary
from orchestrator.execution.run import Run
from orchestrator.tracking.lineage import dataset_input, labelled_files
from orchestrator.tracking.tracker import PARENT

# With more, each class's scores are only in the summary.
MAX_CLASSES_AS_METRICS = 200
KEPT_BACK = (
    "The report, the lists of images and the warnings may name patients, "
    "so they are only in the run's folder."
)


def publish_datasets(run: Run) -> None:
    origins = {str(split): source.origin for split, source in run.dataset.sources.items()}
    rows = labelled_files(run.prepared)
    run.tracker.log_datasets({x: dataset_input(run.tracker.name, x, origins[x], rows[x]) for x in rows})


def publish_results(run: Run, summary: Summary) -> None:
    tracker, folder = run.tracker, run.folder
    metrics = {
        f"{step}.{name}": value
        for step, row in (summary.rivals | summary.results).items()
        for name, value in row.model_dump(exclude={"trials"}, exclude_none=True).items()
    }
    for split in summary.per_class:
        of_model = {key: metrics.pop(key) for key in list(metrics) if key.startswith(f"{FINAL}.{split}_")}
        tracker.log_scores(split, of_model | _class_metrics(summary, split))
    metrics |= dict(zip(("noise_rate.low", "noise_rate.high"), summary.noise_range or (), strict=False))
    tracker.log(PARENT, metrics=metrics | {"noise_rate": summary.noise_rate, "seconds": summary.seconds})
    with tempfile.TemporaryDirectory() as scratch:
        files = [folder.config, folder.noise_matrix, folder.annotators, folder.studies]
        if run.dataset.may_name_patients:  # Warnings quote paths too.
            summary = summary.model_copy(update={"warnings": [KEPT_BACK]})
        else:
            files += [folder.label_issues, folder.skipped, folder.report]
        for file in files:
            if file.exists():
                Path(scratch, file.name).write_bytes(file.read_bytes())
        summary.save(Path(scratch, folder.summary.name))
        tracker.outbox.insist(lambda: tracker.client.log_artifacts(tracker.run_id, scratch))


def _class_metrics(summary: Summary, split: str) -> dict[str, float]:
    """A metric's name takes few characters, so each class also has its number."""
    scores = summary.per_class[split] if len(summary.classes) <= MAX_CLASSES_AS_METRICS else {}
    titles = (re.sub(r"\W+", "_", f"{number}_{name[:60]}") for number, name in enumerate(scores))
    return {
        f"{split}_{kind}/{title}": value
        for title, of_class in zip(titles, scores.values(), strict=True)
        for kind, value in of_class.model_dump(exclude={"images"}, exclude_none=True).items()
    }
