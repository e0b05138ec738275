"""Packaging a student, and registering it under an MLflow run of its own."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from coteach.core.files import digest
from coteach.core.terminal import Terminal
from coteach.data.source import Content, Source
from coteach.quality.abstention import fit_abstention
from coteach.quality.metrics import score
from coteach.runs.folder import RunFolder
from coteach.runs.record import RunRecord
from coteach.runs.steps import FINAL
from coteach.serving.package import Package, open_package
from coteach.serving.packaging import save_model
from orchestrator.distilling.lessons import Lessons
from orchestrator.distilling.student import Student
from orchestrator.tracking.lineage import dataset_input
from orchestrator.tracking.registry import Registry
from orchestrator.tracking.tracker import PARENT, Tracker, as_metrics
from orchestrator.tracking.unseen import UnseenPredictions


def saved_package(student: Student, lessons: Lessons, folder: Path) -> Package:
    val = lessons.table.of("val")
    probabilities_NC = student.probabilities["val"][: len(val) * val.trusted_val]
    is_right_N = probabilities_NC.argmax(1) == val.labels_N[: len(probabilities_NC)]
    abstention = fit_abstention(probabilities_NC.max(1), is_right_N)
    save_model(
        folder,
        student.program,
        student.torch_version,
        lessons.data.manifest,
        student.batch_size,
        False,
        abstention,
    )
    return open_package(str(folder))


def register_student(
    tracker: Tracker,
    student: Student,
    lessons: Lessons,
    sources: Mapping[str, Source],
    model: Path,
    lineage: dict[str, str],
    terminal: Terminal,
) -> None:
    table = lessons.table
    val, names = table.of("val"), np.array([*(name.encode() for name in table.classes), b""], object)
    files = {
        x: list(map(bytes.__add__, table.of(x).keys_N.to_pylist(), names[table.of(x).labels_N]))
        for x in sources
    }
    datasets = {x: dataset_input(tracker.name, x, sources[x].origin, files[x]) for x in sources}
    predicted = {split: found_NC.argmax(1) for split, found_NC in student.probabilities.items()}
    scores = {split: score(found_N, table.of(split).labels_N) for split, found_N in predicted.items()}
    manifest = lessons.data.manifest.model_copy(
        update={"val_fingerprint": digest(b"".join(files.get("val", [])))}
    )
    of_val = dict(zip(val.keys_N.to_pylist(), predicted["val"].tolist(), strict=True))
    registry = Registry(
        tracker, table.classes, UnseenPredictions(of_val, frozenset(table.of("train").keys_N.to_pylist()))
    )
    lineage |= {f"{split}_digest": found.dataset.digest for split, found in datasets.items()}
    if "test" in scores:
        of_parent = score(lessons.beliefs.best_classes[table.rows_of("test")], table.of("test").labels_N)
        lineage |= {"test_accuracy": str(scores["test"]), "parent_test_accuracy": str(of_parent)}
        terminal.say(f"On test it gets {scores['test']:.1%} right, and the model {of_parent:.1%}.")
    elif table.trusted_val:
        terminal.say(f"On val it gets {scores['val']:.1%} right. With --test, it is compared with the model.")
    else:
        terminal.say(
            f"It gives the model's answer on {scores['val']:.1%} of {len(val):,} images that it has "
            "not learnt."
        )

    def labelled_files() -> Iterator[tuple[int, Content]]:
        return ((table.classes.index(x.label), x.content) for x in sources["val"] if x.label)

    tracker.data_fingerprint = datasets["train"].dataset.digest
    with tracker.parent_run(RunFolder(model.with_name("distil"), RunRecord()), {"distil": lineage}, manifest):
        tracker.log_datasets(datasets)
        curves = [
            point
            for x in student.epochs
            for point in as_metrics(
                {"train_loss": x.train_loss, "val_accuracy": x.val_accuracy}, x.epoch, x.ended_at
            )
        ]
        tracker.outbox.post(lambda: tracker.send(PARENT, {}, curves, {}))
        tracker.outbox.post(lambda: tracker.client.delete_tag(tracker.run_id, "out"))  # It keeps no folder.
        version = tracker.outbox.insist(
            lambda: registry.add_version(model, manifest, scores["val"], lineage=lineage)
        )
        for split, value in scores.items():
            tracker.log_scores(split, {f"{FINAL}.{split}_accuracy": value})
        _, reason = tracker.outbox.insist(lambda: registry.challenge_champion(version, labelled_files))
    terminal.say(f"Registered models:/{version.name}/{version.version}. {reason}", style="bold")
