"""Fine-tuning a timm network as people usually write it: float32, AdamW, one cycle, and a DataLoader."""

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

BATCH, LEARNING_RATE, WEIGHT_DECAY, SMOOTHING = 32, 0.002, 0.05, 0.1


class Pictures(Dataset[tuple[Tensor, int]]):
    def __init__(self, files: np.ndarray, labels: np.ndarray, side: int, turn: float | None) -> None:
        """Unless `turn` is None, they are augmented. With any turn, they are mirrored too."""
        steps = [transforms.Resize((side, side))]
        if turn is not None:
            bilinear = transforms.InterpolationMode.BILINEAR
            steps.append(transforms.RandomAffine(turn, (0.08, 0.08), (0.85, 1.15), interpolation=bilinear))
            steps.append(transforms.RandomHorizontalFlip(0.5 * (turn >= 180)))
        steps += [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
        self._files, self._labels, self._transform = files, labels, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return self._transform(Image.open(self._files[row]).convert("RGB")), int(self._labels[row])


class PlainFineTuning:
    def __init__(
        self, name: str, classes: int, pictures: Pictures, epochs: int, pretrained: bool = True
    ) -> None:
        self.network = timm.create_model(name, pretrained=pretrained, num_classes=classes)
        self.loader = DataLoader(pictures, BATCH, shuffle=True, drop_last=True)
        self._optimiser = torch.optim.AdamW(self.network.parameters(), weight_decay=WEIGHT_DECAY)
        steps = epochs * len(self.loader)
        self._schedule = torch.optim.lr_scheduler.OneCycleLR(
            self._optimiser, LEARNING_RATE, total_steps=steps
        )

    def train_epoch(self) -> None:
        self.network.train()
        for images_BCHW, labels_B in self.loader:
            self._optimiser.zero_grad()
            functional.cross_entropy(
                self.network(images_BCHW), labels_B, label_smoothing=SMOOTHING
            ).backward()
            self._optimiser.step()
            self._schedule.step()

    @torch.no_grad()
    def probabilities(self, pictures: Pictures) -> np.ndarray:
        self.network.eval()
        return torch.cat([self.network(x).softmax(1) for x, _ in DataLoader(pictures, BATCH)]).numpy()
