"""Backbones and losses as a user would write them."""

import random

import torch
from torch import nn


class Flat(nn.Module):
    """Uses `view`, and has a parameter that its features do not use."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.unused = nn.Linear(2, 2)

    def forward(self, images):
        return self.layers(images).view(images.shape[0], -1)


def maps():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU())


class Branching(nn.Module):
    def forward(self, images):
        return images if images.sum() > 0 else -images


class Reading(Flat):
    def forward(self, images):
        return super().forward(images / max(1.0, images.max().item()))


class Drawing(Flat):
    def forward(self, images):
        if self.training:
            random.random()
        return super().forward(images)


class Replacing(Flat):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, images):
        self.steps = self.steps + self.training
        return super().forward(images)


def patches():
    """The mean colours of a 4 x 4 grid."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.BatchNorm2d(3), nn.Flatten())


def generalised_cross_entropy(logits, targets, q=0.7):
    """A loss as a user would write it."""
    return (targets * (1 - logits.softmax(1).clamp(min=1e-7) ** q)).sum(1) / q


def mean_loss(logits, targets):
    return nn.functional.cross_entropy(logits, targets)
