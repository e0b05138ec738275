import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.entries import write_shards
from coteach.data import prepared as shards
from coteach.data.prepared import Split
from coteach.networks import streaming
from trainables.engine.batches import Batches
from trainables.specs import Training


@pytest.fixture
def numbered(tmp_path, monkeypatch):
    """Builds a split, a few images a shard, in which image i has pixels of i and the label i % 3."""
    monkeypatch.setattr(shards, "SHARD_BYTES", 200)

    def build(count):
        write_shards(tmp_path / "split", (np.full((1, 2, 2, 3), i, np.uint8) for i in range(count)))
        columns = [list(map(str, range(count))), np.arange(count) % 3]
        shards.write_index(tmp_path / "split", pa.table(columns, schema=shards.INDEX_SCHEMA))
        return Split(tmp_path / "split")

    return build


def batches_of(split, resident=False, subset=None, **training):
    training = Training(**{"min_steps_per_epoch": 1} | training)
    return Batches(split, 3, training, torch.device("cpu"), resident=resident, subset=subset)


def epoch_of(loader):
    return [loader.gather(*batch) for batch in loader]


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("count", "steps", "size"), [(1, 1, 2), (3, 2, 2), (14, 2, 8), (17, 3, 8), (32, 4, 8)]
)
def test_an_epoch_covers_every_image_in_batches_of_one_shape(numbered, resident, count, steps, size):
    epoch = epoch_of(batches_of(numbered(count), resident, batch_size=8))
    assert [images.shape for images, _ in epoch] == [(size, 2, 2, 3)] * steps
    numbers = torch.cat([images[:, 0, 0, 0] for images, _ in epoch]).long()
    assert sorted(numbers[:count].tolist()) == list(range(count))
    assert torch.equal(torch.cat([targets for _, targets in epoch]), torch.eye(3)[numbers % 3])


def test_the_steps_of_an_epoch_are_bounded(numbered):
    split = numbered(20)
    assert len(list(batches_of(split, batch_size=4, min_steps_per_epoch=12))) == 12
    assert len(list(batches_of(split, batch_size=4, min_steps_per_epoch=12, max_steps_per_epoch=2))) == 2


def test_soft_targets_follow_their_images(numbered):
    loader, soft = batches_of(numbered(20), batch_size=4), torch.rand(20, 3).softmax(1)
    loader.set_targets(soft)
    for images, targets in epoch_of(loader):
        assert torch.equal(targets, soft[images[:, 0, 0, 0].long()])
    with pytest.raises(ValueError, match=r"shape \(20, 3\)"):
        loader.set_targets(soft[:5])


def test_prefetching_changes_no_batch(numbered, monkeypatch):
    split, epochs = numbered(60), []
    for threshold in 1 << 30, 0:
        monkeypatch.setattr(streaming, "BYTES_WORTH_PREFETCHING", threshold)
        torch.manual_seed(0)
        epochs.append(torch.cat([images for images, _ in epoch_of(batches_of(split, batch_size=4))]))
    assert len(split.shards) == 10
    assert torch.equal(*epochs)


def test_a_subset_is_the_same_in_every_trial_and_keeps_the_classes_shares(numbered):
    split, seen = numbered(60), []
    for seed in 0, 1:
        torch.manual_seed(seed)
        epoch = epoch_of(batches_of(split, subset=12, batch_size=4))
        seen.append(sorted(int(image[0, 0, 0]) for images, _ in epoch for image in images))
    assert seen[0] == seen[1]
    assert np.bincount(np.unique(seen[0]) % 3).tolist() == [4, 4, 4]
