"""The simple rivals, as jobs: linear models of a pretrained encoder's features."""

import numpy as np

from coteach.auditing.teacher import Features, computing
from coteach.core.executor import Allocation
from coteach.quality.kernel import Device
from coteach.quality.linear import LinearModel, LinearModels
from coteach.quality.types import Labels

FOLDS = 3
INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1)


def tune_linear(features: Features, allocation: Allocation) -> tuple[LinearModel, float, np.ndarray]:
    """The model, its penalty, and its probabilities of the validation images."""
    with computing(allocation) as device:
        model, penalty = _linear_models(features, device).tuned()
    return model, penalty, model.probabilities(features.of(features.data.images().of("val"))[:])


def predict_with_trusted(
    features: Features, penalty: float | None, allocation: Allocation
) -> tuple[Labels, Labels]:
    """A linear model that also learns the trusted labels: its classes for val, cross-fitted, and for test."""
    with computing(allocation) as device:
        models = _linear_models(features, device)
        model, on_val_T = models.with_trusted(penalty or models.tuned()[1])
    return on_val_T, model.probabilities(features.of(features.data.images().of("test"))[:]).argmax(1)


def predict_from_trusted(features: Features, allocation: Allocation) -> Labels:
    """The test images' classes, by a logistic regression that learns only the trusted ones."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    val, test = map(features.data.images().of, ("val", "test"))
    second_largest = np.sort(np.bincount(val.labels_N, minlength=2))[-2]
    model = make_pipeline(
        StandardScaler(), LogisticRegression(max_iter=300) if second_largest else DummyClassifier()
    )
    if second_largest >= 2 * FOLDS:
        folds = KFold(FOLDS, shuffle=True, random_state=0)
        model = GridSearchCV(model, {"logisticregression__C": INVERSE_PENALTIES}, cv=folds)
    return model.fit(features.of(val)[:], val.labels_N).predict(features.of(test)[:])


def _linear_models(features: Features, device: Device) -> LinearModels:
    train, val = map(features.data.images().of, ("train", "val"))
    return LinearModels(
        features.of(train), train.labels_N, features.of(val)[:], val.labels_N, len(val.classes), device
    )
