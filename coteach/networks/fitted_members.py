"""Storing the teacher and the linear baseline as checkpoints of one member."""

from collections.abc import Sequence

import numpy as np
import torch

from coteach.core.storage import Location
from coteach.networks.blended_features import BlendedFeatures
from coteach.networks.checkpoints import Checkpoint, Header, to_stored
from coteach.networks.kernel_features import KernelFeatures
from coteach.networks.members import Member
from coteach.networks.specs import EncoderSpec, Fitted, MemberSpec
from coteach.quality.blending import Blend
from coteach.quality.linear import LinearModel
from coteach.quality.teacher import Classifier


def as_member(
    model: Classifier | LinearModel, encoders: Sequence[EncoderSpec], blend: Blend | None = None
) -> Member:
    """The first of the frozen `encoders` is the main one. A `blend` may use any of them."""
    if isinstance(model, LinearModel):
        fitted = Fitted(features=len(model.weights_DC))
    else:
        by_input, kernel = {spec.input: spec for spec in encoders}, model.kernel
        views = [by_input[input] for input in blend.widths] if blend else []
        fitted = Fitted(features=len(kernel.mean_D), landmarks=len(kernel.landmarks_MD), views=views)
    member = Member(MemberSpec(encoder=encoders[0], classes=len(model.biases_C), fitted=fitted))
    if blend:
        next(part for part in member.modules() if isinstance(part, BlendedFeatures)).adopt(blend)
    if isinstance(model, LinearModel):
        head_KC: np.ndarray = model.weights_DC
    else:
        head_KC = next(part for part in member.modules() if isinstance(part, KernelFeatures)).adopt(model)
    member.head.load_state_dict({"weight": torch.tensor(head_KC.T), "bias": torch.tensor(model.biases_C)})
    return member.eval()


def save_member(member: Member, file: Location) -> None:
    header = Header(members=(member.spec,), epoch=1, step=0, best_val_accuracy=0)
    Checkpoint(header, to_stored(member.state_dict(prefix="member.0."))).save(file)
