import errno
import os
from dataclasses import replace

import pytest
import torch

from coteach.core.files import FormatError
from coteach.networks.checkpoints import Checkpoint
from coteach.runs.ledger import checkpoint_file
from tests.support import trial_spec
from trainables.engine.loop import TrainingLoop


@pytest.fixture
def path(prepared, tmp_path):
    list(TrainingLoop(trial_spec(prepared, tmp_path, epochs=1), torch.device("cpu")))
    return checkpoint_file(tmp_path, 1)


def test_a_pickle_is_refused_without_being_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save(Trap(), tmp_path / "model.pt")
    with pytest.raises(FormatError, match="not a coteach checkpoint"):
        Checkpoint.load(tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_a_truncated_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(FormatError, match="damaged"):
        Checkpoint.load(path)


def test_a_newer_format_is_refused(path):
    checkpoint = Checkpoint.load(path)
    replace(checkpoint, header=checkpoint.header.model_copy(update={"format": 9})).save(path)
    with pytest.raises(FormatError, match="has format 9"):
        Checkpoint.load(path)


def test_a_failed_write_leaves_the_old_file_whole(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        replace(Checkpoint.load(path), tensors={}).save(path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
