from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.entries import pixels_in
from coteach.data.image_table import ImageTable
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.members import Ensemble, Member
from coteach.networks.prediction import all_probabilities
from coteach.networks.specs import EnsembleSpec
from coteach.quality.network_audit import judge
from coteach.quality.noise import MAX_CANDIDATES, Beliefs
from coteach.quality.sampling import fold_rows
from coteach.runs.ledger import checkpoint_file
from coteach.runs.step_results import save_beliefs
from tests.support import COLOURS, member_spec, picture, prepare_paths, trial_spec, write_files
from tests.trainables.test_loop import CPU, relabelling
from trainables.engine.loop import TrainingLoop
from trainables.inference.beliefs import CalibratedPredictor
from trainables.inference.jobs import form_beliefs
from trainables.specs import Relabelling, Supervised, Training


@pytest.fixture(autouse=True)
def _as_it_was():
    """A worker's task sets up the whole process."""
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


def true_labels(prepared):
    train = prepared.split("train")
    return (train.labels - ["wrong" in id for id in train.index["id"].to_pylist()]) % 3


def targets(loop):
    rows = torch.arange(len(loop.batches.split))
    return loop.batches.gather(rows, rows)[1].numpy()


@pytest.mark.parametrize(("refresh", "right"), [({"refresh": 0}, 0.8), ({"refresh_from": 1}, 0.8), ({}, 1)])
def test_refreshing_corrects_the_targets_that_a_teacher_got_wrong(prepared, tmp_path, refresh, right):
    method = relabelling(prepared, tmp_path).model_copy(update=refresh)
    loop = TrainingLoop(trial_spec(prepared, tmp_path, method=method, epochs=8), CPU)
    list(loop)
    assert (targets(loop).argmax(1) == true_labels(prepared)).mean() == right
    assert targets(loop).sum(1) == pytest.approx(1, abs=1e-5)


def test_a_trial_starts_from_the_member_that_it_names(prepared, tmp_path):
    list(TrainingLoop(trial_spec(prepared, tmp_path, epochs=1), CPU))
    file = checkpoint_file(tmp_path, 1)
    method = relabelling(prepared, tmp_path).model_copy(update={"start": (file, 0)})
    (member,) = TrainingLoop(trial_spec(prepared, tmp_path, method=method, seed=1), CPU).step.members
    assert torch.equal(member.head.weight, Checkpoint.load(file).members()[0].head.weight)


def test_the_folds_hold_each_image_once_and_a_trial_never_sees_its_own(prepared, tmp_path):
    folds = [fold_rows(prepared.split("train").labels, fold, 4) for fold in range(4)]
    assert sorted(np.concatenate(folds)) == list(range(150))
    method = relabelling(prepared, tmp_path).model_copy(update={"left_out": (1, 4)})
    loop = TrainingLoop(trial_spec(prepared, tmp_path, method=method), CPU)
    seen = torch.cat([rows for rows, *_ in loop.batches])
    assert set(seen.tolist()) == set(range(150)) - set(folds[1])


def test_a_network_that_memorised_the_labels_does_not_fool_networks_that_never_saw_the_image(
    prepared, tmp_path
):
    def trained(name, method, epochs):
        list(TrainingLoop(trial_spec(prepared, tmp_path / name, method=method, epochs=epochs, **plain), CPU))
        return EnsembleSpec(checkpoints={checkpoint_file(tmp_path / name, epochs): 1})

    def believe(ensemble, rows):
        train = ImageTable.of_prepared(prepared).of("train")
        images = train if rows == "train" else train.take(train.fold_rows(*rows))
        return form_beliefs(ensemble, pixels_in(prepared.folder), images, {"CPU": 1})

    plain = {"augmentation": {"shift": 0, "flip": False}, "training": Training(batch_size=32)}
    labels = prepared.split("train").labels
    is_wrong = labels != true_labels(prepared)
    memorised = believe(trained("parrot", Supervised(member=member_spec()), 40), "train")
    assert (judge(memorised, labels, 3).alternatives_N != labels)[is_wrong].mean() < 0.2

    save_beliefs(memorised, tmp_path / "beliefs")
    rows, parts = np.concatenate([fold_rows(labels, fold, 3) for fold in range(3)]), []
    for fold in range(3):
        method = Relabelling(member=member_spec(), beliefs=tmp_path / "beliefs", left_out=(fold, 3))
        parts.append(believe(trained(str(fold), method, 2), (fold, 3)))
    flagged = judge(Beliefs.join(*parts), labels[rows], 3).alternatives_N != labels[rows]
    assert (flagged == is_wrong[rows]).mean() > 0.9


def test_unlabelled_images_are_trained_on_with_their_predicted_class(folders, tmp_path):
    files = {f"{n}.png": picture(colour, seed=1000 + n) for n, colour in enumerate([*COLOURS.values()] * 5)}
    write_files(tmp_path, files | {"broken.png": b"no image"})
    rows = [f"{file},{file.parent.name}" for file in sorted(folders.glob("train/*/*"))]
    rows += [f"{name}," for name in ["broken.png", *files]]
    table = write_files(tmp_path, {"train.csv": "\n".join(["path,label", *rows])}) / "train.csv"
    prepared = prepare_paths(tmp_path / "cache", use_unlabelled=True, train=table, val=folders / "val")
    assert (prepared.manifest.counts["train"], prepared.manifest.unlabelled) == (150, 15)

    list(TrainingLoop(trial_spec(prepared, tmp_path / "first"), CPU))
    teacher = EnsembleSpec(checkpoints={checkpoint_file(tmp_path / "first", 3): 1})
    save_beliefs(
        form_beliefs(
            teacher,
            pixels_in(prepared.folder),
            ImageTable.of_prepared(prepared).of("train", "unlabelled"),
            {"CPU": 1},
        ),
        tmp_path / "beliefs",
    )
    method = Relabelling(member=member_spec(), beliefs=tmp_path / "beliefs", refresh=0.4)
    loop = TrainingLoop(trial_spec(prepared, tmp_path / "second", method=method), CPU)
    assert list(loop)[-1].val_accuracy > 0.9
    assert targets(loop)[150:].argmax(1).tolist() == [0, 1, 2] * 5
    assert max(int(rows.max()) for rows, *_ in loop.batches) == 164


def test_with_many_classes_beliefs_keep_the_likeliest_and_the_given_one(tmp_path):
    files = {
        f"{split}/{n:02d}/{n}.png": picture(seed=n + shift)
        for split, shift in [("train", 0), ("val", 50)]
        for n in range(40)
    }
    write_files(tmp_path, files)
    prepared = prepare_paths(tmp_path / "cache", train=tmp_path / "train", val=tmp_path / "val")
    network, train = Ensemble([Member(member_spec(classes=40))]).eval(), prepared.split("train")
    val = ImageTable.of_prepared(prepared).of("val")
    believer = CalibratedPredictor(
        network, all_probabilities(network, pixels_in(prepared.folder), val, CPU), val, CPU
    )
    beliefs = believer.believe([torch.from_numpy(train.gather())], train.labels)
    assert beliefs.classes_NK.shape == (40, MAX_CANDIDATES)
    assert (beliefs.classes_NK == train.labels[:, None]).sum(1).tolist() == [1] * 40

    earlier = Beliefs(beliefs.classes_NK, np.full_like(beliefs.probabilities_NK, 1 / MAX_CANDIDATES))
    blended = believer.believe([torch.from_numpy(train.gather())], train.labels, earlier, 0.25)
    assert blended.probabilities_NK == pytest.approx(
        0.25 * beliefs.probabilities_NK + 0.75 / MAX_CANDIDATES, abs=1e-6
    )


def test_a_trial_can_train_on_the_pre_cleaned_labels(prepared, tmp_path):
    table = ImageTable.of_prepared(prepared)
    replace(table, training_labels_N=(table.labels_N + 1) % 3).save(tmp_path / "table")
    spec = trial_spec(
        prepared, tmp_path, data=pixels_in(prepared.folder, tmp_path / "table"), uses_pre_cleaned=True
    )
    assert list(TrainingLoop(spec, CPU))[-1].val_accuracy < 0.4


def test_reviewed_and_validation_labels_are_certain_targets(prepared, tmp_path):
    train, val = prepared.split("train"), prepared.split("val")
    reviewed = np.flatnonzero(train.labels != true_labels(prepared))[:4]
    table = ImageTable.of_prepared(prepared)
    replace(table, is_reviewed_N=np.isin(table.prepared_rows_N, reviewed)).save(tmp_path / "table")
    method, data = relabelling(prepared, tmp_path), pixels_in(prepared.folder, tmp_path / "table")
    loop = TrainingLoop(trial_spec(prepared, tmp_path, method=method, data=data, epochs=8), CPU)
    list(loop)
    assert np.flatnonzero(targets(loop).argmax(1) != true_labels(prepared)).tolist() == reviewed.tolist()

    refit = method.model_copy(update={"learns_val": True, "refresh": 0})
    loop = TrainingLoop(trial_spec(prepared, tmp_path, method=refit), CPU)
    assert np.array_equal(targets(loop)[len(train) :], np.eye(3)[val.labels])
    assert np.array_equal(loop.batches.split.gather()[len(train) :], val.gather())
