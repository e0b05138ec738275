import numpy as np
import pytest
import torch

from orchestrator.ingest import writing
from trainables.batches import Batches
from trainables.shards import Split
from trainables.specs import Training


@pytest.fixture
def numbered(tmp_path, monkeypatch):
    """Builds a split, seven images a shard, in which image i has pixels of i and the label i % 3."""
    monkeypatch.setattr(writing, "SHARD_BYTES", 7 * 2 * 2 * 3)

    def build(count):
        samples = [(str(i), "abc"[i % 3], np.full((2, 2, 3), i, np.uint8)) for i in range(count)]
        writing.write_split(samples, "abc", 2, tmp_path / "split")
        return Split(tmp_path / "split")

    return build


def batches_of(split, resident=False, **training):
    training = Training(**{"min_steps_per_epoch": 1} | training)
    return Batches(split, 3, training, torch.device("cpu"), resident=resident)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("count", "steps", "size"), [(1, 1, 2), (3, 2, 2), (14, 2, 8), (17, 3, 8), (32, 4, 8)]
)
def test_an_epoch_covers_every_image_in_batches_of_one_shape(numbered, resident, count, steps, size):
    epoch = list(batches_of(numbered(count), resident, batch_size=8))
    assert [images.shape for images, _ in epoch] == [(size, 2, 2, 3)] * steps
    numbers = torch.cat([images[:, 0, 0, 0] for images, _ in epoch]).long()
    assert sorted(numbers[:count].tolist()) == list(range(count))
    assert torch.equal(torch.cat([targets for _, targets in epoch]), torch.eye(3)[numbers % 3])


def test_the_steps_of_an_epoch_are_bounded(numbered):
    split = numbered(20)
    assert len(list(batches_of(split, batch_size=4, min_steps_per_epoch=12))) == 12
    assert len(list(batches_of(split, batch_size=4, min_steps_per_epoch=12, max_steps_per_epoch=2))) == 2


def test_soft_targets_follow_their_images(numbered):
    batches, soft = batches_of(numbered(20), batch_size=4), torch.rand(20, 3).softmax(1)
    batches.set_targets(soft)
    for images, targets in batches:
        assert torch.equal(targets, soft[images[:, 0, 0, 0].long()])
    with pytest.raises(ValueError, match=r"shape \(20, 3\)"):
        batches.set_targets(soft[:5])
