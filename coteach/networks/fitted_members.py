"""Storing the teacher and the linear baseline as checkpoints of one member."""

import numpy as np
import torch

from coteach.core.storage import Location
from coteach.networks.checkpoints import Checkpoint, Header, to_stored
from coteach.networks.kernel_features import KernelFeatures
from coteach.networks.members import Member
from coteach.networks.specs import EncoderSpec, Fitted, MemberSpec
from coteach.quality.linear import LinearModel
from coteach.quality.teacher import Classifier


def as_member(model: Classifier | LinearModel, encoder: EncoderSpec, weights: Location | None) -> Member:
    """Unless the encoder is frozen, the member holds the backbone, with these pretrained weights."""
    if isinstance(model, LinearModel):
        fitted = Fitted(features=len(model.weights_DC))
    else:
        fitted = Fitted(features=len(model.kernel.mean_D), landmarks=len(model.kernel.landmarks_MD))
    member = Member(MemberSpec(encoder=encoder, classes=len(model.biases_C), fitted=fitted), weights)
    if isinstance(model, LinearModel):
        head_KC: np.ndarray = model.weights_DC
    else:
        head_KC = next(part for part in member.modules() if isinstance(part, KernelFeatures)).adopt(model)
    member.head.load_state_dict({"weight": torch.tensor(head_KC.T), "bias": torch.tensor(model.biases_C)})
    return member.eval()


def save_member(member: Member, file: Location) -> None:
    header = Header(members=(member.spec,), epoch=1, step=0, best_val_accuracy=0)
    Checkpoint(header, to_stored(member.state_dict(prefix="member.0."))).save(file)
