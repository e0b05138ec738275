import pkgutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import coteach
from tests.coteach.quality.test_teacher import clusters, spoiled

TRUTH = np.arange(120) % 3
FEATURES = 4 * np.eye(8)[TRUTH] + np.random.default_rng(0).normal(size=(120, 8)) / 2
WRONG = np.arange(120) % 10 == 9
GIVEN = (TRUTH + WRONG) % 3


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: [10 * int(n) - 2 for n in x],
        lambda x: [["007", "7", "nan"][n] for n in x],
        lambda x: [(int(n), "a") for n in x],
        lambda x: [[1, "1", 2.5][n] for n in x],
        lambda x: pd.Series(x, index=np.arange(len(x))[::-1]).astype("category"),
        lambda x: np.array(list("abc"))[x],
    ],
)
def test_labels_keep_their_type_and_rows_their_order(convert):
    found = coteach.audit(FEATURES, convert(GIVEN))
    assert list(found.table.columns[:4]) == ["given_label", "suggested_label", "score", "flagged"]
    assert found.table.given_label.tolist() == list(convert(GIVEN))
    assert found.table.suggested_label.tolist() == list(convert(TRUTH)) == list(found.predict(FEATURES))
    assert found.table.flagged.tolist() == WRONG.tolist()
    assert found.noise_range[0] <= 0.1 <= found.noise_range[1] + 0.005
    assert [found.classes[n] for n in found.predict_proba(FEATURES).argmax(1)] == list(convert(TRUTH))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        np.ndarray.tolist,
        np.float16,
        lambda x: 1e9 * x,
        lambda x: torch.tensor(x, requires_grad=True).bfloat16(),
    ],
)
def test_features_may_come_in_any_container_and_scale(convert):
    assert coteach.audit(convert(FEATURES), torch.tensor(GIVEN)).table.flagged.tolist() == WRONG.tolist()


def test_a_row_with_no_label_gets_a_suggestion_and_a_trusted_one_is_never_doubted():
    labels = [None if row < 6 else int(label) for row, label in enumerate(GIVEN)]
    found = coteach.audit(FEATURES, labels, trusted=np.isin(np.arange(120), range(6, 19)))
    table = found.table
    assert table.given_label.tolist() == labels
    assert [type(label) for label in table.suggested_label[:6]] == [int] * 6
    assert table.suggested_label[:6].tolist() == TRUTH[:6].tolist()
    assert table.score[:6].isna().all()
    assert table.loc[9].tolist()[:4] == [GIVEN[9], GIVEN[9], 0, False] and table.reviewed[9]
    assert table.flagged.sum() >= 9 and WRONG[table.flagged].all()
    assert found.noise_rate == pytest.approx(11 / 101, abs=0.03)


def test_reviewing_the_most_suspect_rows_does_not_make_the_others_seem_clean():
    embeddings, truth, exact = clusters(2500, spread=2)
    labels = np.where(np.arange(2500) % 3, truth, spoiled(truth, exact, "people"))
    before = coteach.audit(embeddings, labels)
    reviewed = (before.table.score.rank(ascending=False) <= 100).to_numpy()
    after = coteach.audit(embeddings, np.where(reviewed, truth, labels), reviewed, previous_labels=labels)
    assert after.noise_rate == pytest.approx(before.table.score[~reviewed].mean(), abs=0.025)
    assert after.noise_rate > 0.05 and after.noise_range
    assert after.table.suggested_label[reviewed].tolist() == truth[reviewed].tolist()


def test_with_every_row_trusted_nothing_is_wrong():
    found = coteach.audit(FEATURES, GIVEN, trusted=[True] * 120)
    assert (found.noise_rate, found.table.flagged.any()) == (0, False)


def with_value(value):
    features = FEATURES.copy()
    features[17, 3] = value
    return features


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FEATURES[:, 0], GIVEN), r"shape \[rows, features\], not \[120\]"),
        ((FEATURES[:0], []), "shape"),
        (([[1, 2], [3]], [0, 1]), "rows of one length"),
        ((FEATURES.astype(str), GIVEN), "real numbers"),
        ((with_value(np.nan), GIVEN), "Row 17 .* NaN"),
        ((with_value(-np.inf), GIVEN), "Row 17 .* infinite"),
        ((with_value(1e300), GIVEN), "Row 17 .* huge"),
        ((FEATURES, GIVEN[1:]), "119 labels for 120 rows"),
        ((FEATURES, np.eye(3)[GIVEN]), r"not \[120, 3\]"),
        ((FEATURES, [[n] for n in GIVEN]), "one value"),
        ((FEATURES, "label"), "not str"),
        ((FEATURES, ["cat"] * 119 + [None]), "a single class, 'cat'"),
        ((FEATURES, [None] * 120), "all are missing"),
        ((FEATURES, range(120)), "look like ids"),
        ((FEATURES, GIVEN, [3, 4]), "one boolean for each"),
        ((FEATURES, GIVEN, GIVEN), "only True and False"),
        ((FEATURES, [None, *GIVEN[1:]], [True] * 120), "Row 0 is trusted"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(arguments, message):
    with pytest.raises(coteach.InputError, match=message):
        coteach.audit(*arguments)


def test_other_features_must_be_as_wide_and_the_device_must_exist():
    with pytest.raises(coteach.InputError, match="have 7 features, and the audited had 8"):
        coteach.audit(FEATURES, GIVEN).predict(FEATURES[:, 1:])
    with pytest.raises(coteach.InputError, match="cuda:99 cannot be used"):
        coteach.audit(FEATURES, GIVEN, device="cuda:99")


def test_features_that_say_nothing_give_a_warning():
    with pytest.warns(UserWarning, match="no better than chance"):
        coteach.audit(np.ones((120, 4)), GIVEN)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The features predict")
@settings(max_examples=60)
@given(st.integers(0, 2**31), st.integers(3, 40), st.integers(1, 5), st.integers(2, 25), st.floats(0, 1))
def test_any_small_problem_gives_a_sound_table(seed, rows, width, classes, share_trusted):
    random = np.random.default_rng(seed)
    features, labels = (
        random.integers(0, 3, (rows, width)),
        np.r_[0, 0, 1, random.integers(0, classes, rows - 3)],
    )
    trusted = random.random(rows) < share_trusted
    found = coteach.audit(features, labels, trusted)
    assert found.table.score.between(0, 1).all()
    assert 0 <= found.noise_rate <= 1
    assert not found.table.flagged[trusted].any()
    assert found.predict_proba(features).sum(1) == pytest.approx(1, abs=1e-4)


def test_it_loads_neither_ray_nor_mlflow_nor_torch():
    script = (
        "import sys, coteach; coteach.audit([[0], [0.1], [1], [1.1]], list('aabb'));"
        "print({'ray', 'mlflow', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_no_package_of_the_library_has_the_name_of_a_call():
    """Importing it would replace the function."""
    assert not {module.name for module in pkgutil.iter_modules(coteach.__path__)} & set(coteach.__all__)


@pytest.mark.parametrize("holder", [list, pd.Series, lambda tensors: [x[None].numpy() for x in tensors]])
def test_each_of_a_list_of_tensors_is_its_value(holder):
    import torch

    labels, groups = (holder(list(torch.tensor(x))) for x in (GIVEN, np.arange(len(GIVEN)) // 2))
    found = coteach.audit(list(torch.tensor(FEATURES, requires_grad=True)), labels, groups=groups)
    assert found.table.suggested_label.tolist() == TRUTH.tolist() and found.scenes <= len(GIVEN) / 2


def test_minus_one_is_no_label_unless_it_is_one_of_two_classes():
    with pytest.warns(UserWarning, match="labels are -1"):
        found = coteach.audit(FEATURES, np.where(np.arange(len(TRUTH)) % 4, TRUTH, -1))
    assert sorted(found.classes) == [0, 1, 2] and found.table.suggested_label.tolist() == TRUTH.tolist()
    assert sorted(coteach.audit(FEATURES, np.where(TRUTH, 1, -1)).classes) == [-1, 1]
