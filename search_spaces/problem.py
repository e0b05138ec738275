"""What is known of a dataset before stage one, and where in the search space that points."""

import math
from dataclasses import dataclass

# With fewer steps, a trial ends before Mixup has paid or Nested Dropout has sorted its features.
FEW_STEPS = 500
MANY_IMAGES_PER_CLASS = 2000


@dataclass(frozen=True)
class Problem:
    classes: int
    features: int
    """The width of the layer that is compressed."""
    images: int
    steps: int
    """Of one trial."""
    noise_rate: float

    @property
    def t1(self) -> float:
        """The more labels are wrong, the more tightly the loss is bounded."""
        return round(max(0.1, 0.8 - 1.75 * self.noise_rate), 2)

    @property
    def t2(self) -> float:
        """A heavy tail spreads probability over all classes, so it must be lighter where there are many."""
        return round(1 + min(0.4, 0.1 + 0.75 * self.noise_rate) / max(1, math.log10(self.classes)) ** 2, 2)

    @property
    def learning_rate(self) -> float:
        """Among more classes, each gets a smaller part of a batch's gradient."""
        return round(min(0.3, 0.1 * math.sqrt(max(1, self.classes / 10))), 2)

    @property
    def sigma(self) -> float:
        """Enough features survive to tell the classes apart."""
        return min(self.features, max(50, 2 * self.classes) * (2 if self.steps < FEW_STEPS else 1))

    @property
    def p(self) -> float:
        return 0.3 if self.images > MANY_IMAGES_PER_CLASS * self.classes else 0.5

    @property
    def mixup_alpha(self) -> float:
        return 0 if self.steps < FEW_STEPS else 0.4


def t1_warmup(classes: int) -> float:
    """The share of a trial in which t1 falls from 1 to its value.

    An image's gradient is weighed by q^(t2 − t1), and q begins at 1 / classes. Without this, the classes
    that happen to be learnt first take all of it.
    """
    return min(0.4, 0.1 + 0.2 * max(0, math.log10(classes / 10)))
