"""Two real gloo workers, started once, beside one worker."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.integrity import TIMES
from coteach.data.settings import Augmentation
from coteach.networks.checkpoints import Checkpoint
from coteach.runs.ledger import checkpoint_file, val_probabilities_file
from tests.support import member_spec, trial_spec
from tests.trainables.test_loop import CPU, coteaching, relabelling
from tests.trainables.test_relabelling import true_labels
from trainables.engine.batches import Batches
from trainables.engine.loop import TrainingLoop
from trainables.engine.process_group import ProcessGroup
from trainables.engine.soft_targets import CLASSES, PROBABILITIES
from trainables.engine.validation import validate
from trainables.methods import coteaching as selection
from trainables.specs import Speed, Supervised, Training


def work(rank, folder, specs):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    seen = {name: list(TrainingLoop(spec, CPU)) for name, spec in specs.items()}

    for name in "nested", "dropout":
        loop, masks = TrainingLoop(specs[name].model_copy(update={"folder": folder / "again"}), CPU), []
        mask = loop.step.members[0].mask
        mask.register_forward_pre_hook(lambda _, given: (given[0] + 1,))
        mask.register_forward_hook(lambda _, given, out, masks=masks: masks.append(out[0] != 0))
        loop.train_epoch()
        seen[f"{name} masks"] = torch.stack(masks)

    images, targets = loop.batches.gather(*loop.batches.example())
    before = loop.step.members[0].head.weight.clone()
    loop.train_batch(images, targets * (torch.inf if rank else 1))
    seen["skipped"] = torch.equal(before, loop.step.members[0].head.weight)

    with mock.patch.object(selection, "kept_count", wraps=selection.kept_count) as kept_count:
        TrainingLoop(specs["pair"], CPU).train_epoch()
    seen["selected from"] = {call.args[0] for call in kept_count.call_args_list}
    torch.save(seen, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def group(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    one_step = {
        "epochs": 1,
        "speed": Speed(mixed_precision=False),
        "training": Training(batch_size=32, max_steps_per_epoch=1, weight_decay=0),
        "augmentation": Augmentation(shift=0, flip=False),
    }
    pair = coteaching(prepared, folder).model_copy(update={"forget_rate": 0})
    settings = {
        "single": one_step
        | {"method": Supervised(member=member_spec("tests.factories:maps", compression="nested"))},
        "pair": one_step | {"method": pair},
        "nested": {},
        "relabel": {"method": relabelling(prepared, folder), "epochs": 8},
        "dropout": {"method": Supervised(member=member_spec("tests.factories:Flat", compression="dropout"))},
    }
    specs = {name: trial_spec(prepared, folder / name, **given) for name, given in settings.items()}
    torch.multiprocessing.spawn(work, (folder, specs), nprocs=2)
    return specs, [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


@pytest.mark.parametrize("name", ["single", "pair"])
def test_two_workers_give_one_workers_gradients(group, name, tmp_path):
    """After one step without weight decay, the momentum is the gradient."""
    specs, ranks = group
    (alone,) = TrainingLoop(specs[name].model_copy(update={"folder": tmp_path}), CPU)
    one, two = (
        {k: v for k, v in Checkpoint.load(checkpoint_file(folder, 1)).tensors.items() if "velocity" in k}
        for folder in (tmp_path, specs[name].folder)
    )
    assert all(gradient.any() for gradient in one.values())
    torch.testing.assert_close(two, one, atol=1e-5, rtol=1e-4)
    assert ranks[0][name][0].train_loss == pytest.approx(alone.train_loss, rel=1e-5)


def test_ranks_report_alike_and_validation_is_that_of_the_checkpoint(group, prepared):
    specs, ranks = group
    first, second = ([r.model_dump(exclude=TIMES) for r in seen["nested"]] for seen in ranks)
    assert first == second and first[-1]["val_accuracy"] > 0.9
    members = Checkpoint.load(checkpoint_file(specs["nested"].folder, 1)).members()
    alone = validate(members, prepared.split("val"), ProcessGroup(CPU)).numpy()
    assert np.load(val_probabilities_file(specs["nested"].folder, 1)) == pytest.approx(alone, abs=1e-5)


def test_ranks_pool_their_refreshed_beliefs(group, prepared):
    tensors = Checkpoint.load(checkpoint_file(group[0]["relabel"].folder, 8)).tensors
    believed = tensors[CLASSES].gather(1, tensors[PROBABILITIES].argmax(1, keepdim=True))[:, 0]
    assert believed.tolist() == true_labels(prepared).tolist()
    assert tensors[PROBABILITIES].sum(1).numpy() == pytest.approx(1, abs=1e-3)


def test_ranks_share_the_nested_draw_but_not_dropouts_masks(group):
    first, second = group[1]
    assert torch.equal(first["nested masks"], second["nested masks"])
    assert len(first["nested masks"].sum(1).unique()) > 1
    assert not torch.equal(first["dropout masks"], second["dropout masks"])


def test_one_ranks_infinite_gradient_makes_both_skip_the_step(group):
    assert [seen["skipped"] for seen in group[1]] == [True, True]


def test_each_rank_selects_among_its_own_images(group):
    assert [seen["selected from"] for seen in group[1]] == [{32 // 2 // 2}] * 2


@given(st.integers(0, 40), st.integers(1, 9))
def test_the_shares_hold_each_row_once(rows, size):
    assert [row for rank in range(size) for row in ProcessGroup(CPU, rank, size).share(rows)] == list(
        range(rows)
    )


@given(st.integers(2, 200), st.integers(1, 9))
def test_ranks_run_equal_steps_on_separate_images(prepared, batch_size, workers):
    split, training, parts = (
        prepared.split("train"),
        Training(batch_size=batch_size, min_steps_per_epoch=1),
        [],
    )
    for rank in range(workers):
        torch.manual_seed(0)
        batches = Batches(split, 3, training, CPU, resident=False, rank=rank, workers=workers)
        parts.append(torch.stack([images for _, images in batches]))
    assert len({part.shape for part in parts}) == 1 and parts[0].shape[1] % 2 == 0
    first_batch = torch.cat([part[0] for part in parts])
    assert len(first_batch.unique(dim=0)) == len(first_batch) == batches.batch_size
    assert len(torch.cat(parts).flatten(0, 1).unique(dim=0)) == len(split)
