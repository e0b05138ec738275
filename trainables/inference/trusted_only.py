"""The rival of a frozen backbone's run: logistic regression on the trusted images' features alone."""

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from coteach.data.prepared import Split
from coteach.quality.types import Predictions

FOLDS = 3
INVERSE_PENALTIES = (0.001, 0.01, 0.1, 1)


def predict_from_trusted(val: Split, test: Split) -> Predictions:
    """The penalty is cross-validated, if two classes have enough images for that."""
    sizes = np.sort(np.bincount(val.labels, minlength=2))
    model = make_pipeline(
        StandardScaler(), LogisticRegression(max_iter=300) if sizes[-2] else DummyClassifier()
    )
    if sizes[-2] >= 2 * FOLDS:
        folds = KFold(FOLDS, shuffle=True, random_state=0)
        model = GridSearchCV(model, {"logisticregression__C": INVERSE_PENALTIES}, cv=folds)
    model.fit(val.gather(), val.labels)
    probabilities_NP = model.predict_proba(test.gather())
    of_labels_N = (probabilities_NP * (model.classes_ == test.labels[:, None])).sum(1)
    return Predictions(model.classes_[probabilities_NP.argmax(1)], of_labels_N)
