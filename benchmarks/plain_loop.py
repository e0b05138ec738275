"""What speed is measured against: training as papers' code does it, on the same network as coteach's.

It uses float32, ImageFolder, transforms on each image and four loader workers, draws the mask and picks
small losses on the host, and reads the loss after every step.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from coteach.networks.backbones.libraries import build_backbone, count_features
from coteach.networks.specs import MemberSpec

LOADER_WORKERS = 4


class Network(nn.Module):
    def __init__(self, spec: MemberSpec) -> None:
        super().__init__()
        name, size = spec.encoder.backbone, spec.encoder.input_size
        self.backbone = build_backbone(name, size)
        self.head = nn.Linear(count_features(self.backbone, size), spec.classes)
        weights = np.exp(-((np.arange(1, self.head.in_features + 1) / spec.sigma) ** 2) / 2)
        self.chances = weights / weights.sum()

    def forward(self, images_BCHW: Tensor) -> Tensor:
        features_BK = self.backbone(images_BCHW)
        if self.training:
            mask_K = torch.zeros(len(self.chances), device=features_BK.device)
            mask_K[: 1 + np.random.choice(len(self.chances), p=self.chances)] = 1
            features_BK = features_BK * mask_K
        return self.head(features_BK)


class PlainLoop:
    """Stage one, or Co-teaching if it has a forget rate."""

    def __init__(
        self, folder: Path, spec: MemberSpec, batch: int, device: torch.device, forget_rate: float | None
    ) -> None:
        size = spec.encoder.input_size
        augment = [transforms.RandomCrop(size, padding=size // 8), transforms.RandomHorizontalFlip()]
        to_input = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        self.loader = DataLoader(
            datasets.ImageFolder(folder, transforms.Compose(augment + to_input)),
            batch,
            shuffle=True,
            drop_last=True,
            num_workers=LOADER_WORKERS,
            persistent_workers=True,  # Kinder than the papers, whose workers start again in every epoch.
            pin_memory=device.type == "cuda",
        )
        self.device, self.forget_rate, self.images = device, forget_rate, batch * len(self.loader)
        self.networks = nn.ModuleList(Network(spec) for _ in range(1 if forget_rate is None else 2)).to(
            device
        )
        self.optimiser = torch.optim.SGD(self.networks.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)

    def train_epoch(self) -> float:
        total = 0.0
        for images_BCHW, labels_B in self.loader:
            images_BCHW, labels_B = images_BCHW.to(self.device), labels_B.to(self.device)
            if self.forget_rate is None:
                loss = functional.cross_entropy(self.networks[0].train()(images_BCHW), labels_B)
            else:
                loss = self._coteach(images_BCHW, labels_B, 1 - self.forget_rate)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            total += loss.item()
        return total / len(self.loader)

    def _coteach(self, images_BCHW: Tensor, labels_B: Tensor, kept_share: float) -> Tensor:
        picks = []
        with torch.no_grad():
            for network, images, labels in zip(
                self.networks.eval(), images_BCHW.chunk(2), labels_B.chunk(2), strict=True
            ):
                losses = functional.cross_entropy(network(images), labels, reduction="none").cpu().numpy()
                kept = np.argsort(losses)[: int(kept_share * len(losses))]
                picks.append((images[kept], labels[kept]))
        for module in self.networks.train().modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.eval().requires_grad_(False)
        pairs = zip(self.networks, reversed(picks), strict=True)
        return torch.stack([functional.cross_entropy(net(x), y) for net, (x, y) in pairs]).sum()
