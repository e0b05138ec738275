from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from benchmarks.entries import pixels_in
from benchmarks.integrity import TIMES
from coteach.data.settings import Augmentation
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.prediction import all_probabilities, load_ensemble
from coteach.networks.specs import EnsembleSpec
from coteach.quality.noise import Beliefs
from coteach.runs.ledger import TrialRecord, checkpoint_file, ranked, val_probabilities_file
from coteach.runs.step_results import save_beliefs
from tests.support import member_spec, picture, prepare_paths, trial_spec, write_files
from trainables.engine.loop import DivergedError, TrainingLoop
from trainables.specs import CoTeaching, Distortion, Relabelling, Supervised, Training, TrialSpec

CPU = torch.device("cpu")
DEVICES = [
    CPU,
    pytest.param(
        torch.device("cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    ),
]


def coteaching(prepared, folder):
    for seed in 0, 1:
        list(TrainingLoop(trial_spec(prepared, folder / str(seed), seed=seed, epochs=2), CPU))
    return CoTeaching(checkpoints=[checkpoint_file(folder / seed, 2) for seed in "01"], forget_rate=0.3)


def relabelling(prepared, folder):
    """Its first beliefs only repeat the given labels."""
    labels = prepared.split("train").labels
    classes = np.tile(np.arange(3, dtype=np.int32), (len(labels), 1))
    save_beliefs(Beliefs(classes, (0.1 + 0.7 * np.eye(3, dtype=np.float32))[labels]), folder / "beliefs")
    return Relabelling(
        member=member_spec(compression="nested"),
        beliefs=folder / "beliefs",
        refresh=0.4,
        mixup_alpha=0.4,
        distortion=Distortion(cutout=0.3, jitter=0.1),
    )


@pytest.fixture(params=[None, coteaching, relabelling], ids=["supervised", "coteaching", "relabelling"])
def spec(request, prepared, tmp_path):
    method = {"method": request.param(prepared, tmp_path)} if request.param else {}
    return trial_spec(prepared, tmp_path / "trial", **method)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_it_learns_and_each_checkpoint_gives_the_reported_predictions(spec, prepared, device):
    loop = TrainingLoop(spec, device)
    results = list(loop)
    assert loop.fast_step.is_captured == (device != CPU)
    assert [result.epoch for result in results] == [1, 2, 3]
    assert results[-1].best_val_accuracy == max(result.val_accuracy for result in results) > 0.9

    val = spec.data.images().of("val")
    for result in results:
        ensemble = load_ensemble(EnsembleSpec(checkpoints={checkpoint_file(spec.folder, result.epoch): 1}))
        probabilities = all_probabilities(ensemble, spec.data, val, device)
        stored = np.load(val_probabilities_file(spec.folder, result.epoch))
        assert tuple(member.kept_features for member in ensemble.parts[0].parts) == result.kept_features
        assert (probabilities.argmax(1) == val.labels_N).mean() == result.val_accuracy
        assert probabilities == pytest.approx(stored, abs=1e-4)


def test_adamw_with_zoom_and_turns_learns_and_continues_exactly(prepared, tmp_path):
    settings = {
        "training": Training(optimiser="adamw", batch_size=32),
        "augmentation": Augmentation(zoom=0.1, turn=20),
        "learning_rate": 0.003,
    }
    whole = list(TrainingLoop(spec := trial_spec(prepared, tmp_path, **settings), CPU))
    rest = list(TrainingLoop(spec.model_copy(update={"epochs_done": 1}), CPU))
    assert [x.train_loss for x in rest] == [x.train_loss for x in whole[1:]]
    assert whole[-1].best_val_accuracy > 0.9
    loop = TrainingLoop(spec, CPU)
    with FakeTensorMode(allow_non_fake_inputs=True):  # So a GPU can capture it.
        assert loop.train_batch(torch.empty(32, 12, 12, 3, dtype=torch.uint8), torch.empty(32, 3)).shape == ()


def test_a_spec_reaches_its_worker_whole(spec):
    assert TrialSpec.model_validate_json(spec.model_dump_json()) == spec


def test_a_resumed_trial_ends_exactly_where_an_unbroken_one_does(spec, tmp_path):
    unbroken = list(TrainingLoop(spec, CPU))
    loop = TrainingLoop(spec.model_copy(update={"folder": tmp_path / "again", "seed": 99}), CPU)
    loop.resume(checkpoint_file(spec.folder, 1))
    assert [r.model_dump(exclude=TIMES) for r in loop] == [r.model_dump(exclude=TIMES) for r in unbroken[1:]]
    assert checkpoint_file(tmp_path / "again", 3).read_bytes() == checkpoint_file(spec.folder, 3).read_bytes()


def test_the_seed_decides_the_result(prepared, tmp_path):
    losses = [
        next(iter(TrainingLoop(trial_spec(prepared, tmp_path, seed=s), CPU))).train_loss for s in (1, 1, 2)
    ]
    assert losses[0] == losses[1] != losses[2]


def test_targets_can_be_refreshed_between_epochs(prepared, tmp_path):
    method = Supervised(member=member_spec())
    loop = TrainingLoop(trial_spec(prepared, tmp_path, method=method, epochs=8), CPU)
    accuracies = []
    for result in loop:
        accuracies.append(result.val_accuracy)
        if result.epoch == 3:
            loop.batches.set_targets(torch.eye(3)[(prepared.split("train").labels + 1) % 3])
    assert accuracies[2] > 0.9 and accuracies[-1] < 0.1


def test_a_step_has_static_shapes_and_never_reads_from_the_device(spec):
    """Fake tensors have no values, so reading one, or a shape that depends on one, raises."""
    loop = TrainingLoop(spec, CPU)
    with FakeTensorMode(allow_non_fake_inputs=True):
        images, targets = torch.empty(32, 12, 12, 3, dtype=torch.uint8), torch.empty(32, 3)
        assert loop.train_batch(images, targets).shape == ()
        with pytest.raises(RuntimeError):
            targets.sum().item()


@pytest.mark.parametrize("images", [2, 3, 33])
def test_tiny_datasets_and_a_last_batch_of_one_train_in_both_stages(tmp_path, images):
    train = write_files(tmp_path / "train", {f"{i % 2}/{i}.png": picture(seed=i) for i in range(images)})
    val = write_files(tmp_path / "val", {"0/a.png": picture(seed=99)})
    prepared = prepare_paths(tmp_path / "cache", train=train, val=val)
    method = coteaching(prepared, tmp_path)
    list(TrainingLoop(trial_spec(prepared, tmp_path / "pair", method=method, epochs=1), CPU))

    before, after = (
        Checkpoint.load(p) for p in (method.checkpoints[0], checkpoint_file(tmp_path / "pair", 1))
    )
    assert before.header.step >= 2 and after.header.step >= 1
    assert not torch.equal(before.tensors["member.0.head.weight"], after.tensors["member.0.head.weight"])


def test_divergence_is_raised_and_leaves_no_checkpoint(prepared, tmp_path):
    with pytest.raises(DivergedError, match="epoch 1"):
        list(TrainingLoop(trial_spec(prepared, tmp_path, learning_rate=1e30), CPU))
    assert not list(tmp_path.iterdir())


def test_a_trial_moves_between_float16_and_other_hardware(prepared, tmp_path, monkeypatch):
    scales = []
    for done, half in enumerate([None, torch.float16, torch.float16, None]):
        monkeypatch.setattr("trainables.engine.loop.half_type", lambda device, half=half: half)
        loop = TrainingLoop(trial_spec(prepared, tmp_path, epochs=4, epochs_done=done), CPU)
        scales.append(half and loop.optimiser.loss_scale.item())
        result = next(iter(loop))
    assert scales[1] == 4096 != scales[2]
    assert result.val_accuracy > 0.9


def test_t1_falls_from_one_to_its_value_and_a_continued_trial_takes_it_up_there(prepared, tmp_path):
    method = Supervised(member=member_spec(t1=0.2, t2=1.1), t1_warmup=0.75)
    spec = trial_spec(prepared, tmp_path, method=method, epochs=4)
    loop = TrainingLoop(spec, CPU)
    seen = [(float(loop.step.members[0].t1_now), result.train_loss) for result in loop]
    t1s = [t1 for t1, _ in seen]
    assert 1 > t1s[0] > t1s[1] > t1s[2] and t1s[3] == pytest.approx(0.2)
    continued = TrainingLoop(spec.model_copy(update={"epochs_done": 1}), CPU)
    assert [result.train_loss for result in continued] == [loss for _, loss in seen[1:]]


@pytest.mark.parametrize("trainable", ["last_blocks", "adapters", "head"])
def test_only_the_chosen_part_learns_and_its_checkpoint_holds_all(prepared, tmp_path, trainable):
    spec = trial_spec(
        prepared, tmp_path, method=Supervised(member=member_spec(trainable=trainable)), epochs=2
    )
    loop = TrainingLoop(spec, CPU)
    (member,) = loop.step.members
    before = {name: x.clone() for name, x in member.named_parameters()}
    last = list(loop)[-1]
    changed = {name for name, x in member.named_parameters() if not torch.equal(x, before[name])}
    assert changed == {name for name, x in member.named_parameters() if x.requires_grad} != set(before)
    assert (changed == {"head.weight", "head.bias"}) == (trainable == "head")
    (again,) = TrainingLoop(spec.model_copy(update={"epochs_done": 1}), CPU)
    assert again.train_loss == last.train_loss


def with_table(prepared, folder, **columns):
    table = pixels_in(prepared.folder).images()
    replace(table, **{name: make(table) for name, make in columns.items()}).save(folder / "table")
    return pixels_in(prepared.folder, folder / "table")


def test_agreed_labels_leave_out_the_changed_ones_in_epochs_of_the_same_length(prepared, tmp_path):
    data = with_table(
        prepared, tmp_path, training_labels_N=lambda x: (x.labels_N + (np.arange(len(x)) % 2)) % 3
    )
    seen = {
        labels: torch.cat([rows for rows, _ in TrainingLoop(spec, CPU).batches])
        for labels in ("cleaned", "agreed")
        for spec in [trial_spec(prepared, tmp_path, data=data, uses_pre_cleaned=True, labels=labels)]
    }
    assert len(seen["agreed"]) == len(seen["cleaned"])
    assert set(seen["agreed"].tolist()) == {row for row in seen["cleaned"].tolist() if row % 2 == 0}


def test_withheld_labels_rank_trials_that_the_trusted_ones_cannot(prepared, tmp_path):
    data = with_table(prepared, tmp_path, is_withheld_N=lambda x: np.arange(len(x)) % 3 == 0)
    records = []
    for number, rate in enumerate([1e-9, 0.05]):
        spec = trial_spec(prepared, tmp_path, data=data, withholds=True, learning_rate=rate)
        epochs = [x.model_copy(update={"val_accuracy": 0.9}) for x in TrainingLoop(spec, CPU)]
        shared = {"id": str(number), "step": "stage_one", "params": {}, "seed": 0, "state": "finished"}
        records.append(TrialRecord(number=number, epochs=epochs, **shared))
    assert [record.number for record in ranked(records)] == [1, 0]
    assert records[1].best.soft_accuracy == max(x.soft_accuracy for x in records[1].epochs) > 1 / 3
