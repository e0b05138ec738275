"""Where turning keeps the class, the teacher sees the images turned, and so does all that uses it later."""

import numpy as np
import pytest
import torch

from coteach.auditing.examining import examine
from coteach.auditing.label_issues import write_label_issues
from coteach.auditing.teacher import Features
from coteach.auditing.views import try_averaging_turns, view_encoders
from coteach.core.terminal import Terminal
from coteach.data.image_table import AUDITED
from coteach.networks.fitted_members import as_member
from coteach.networks.members import Ensemble
from coteach.review.opening import open_review
from coteach.serving.export import FromPixels
from orchestrator.config.loading import load_config
from orchestrator.execution.budget import Budget
from orchestrator.steps.forecast import announce_duration
from orchestrator.steps.symmetries import find_symmetries
from tests.runs import without_ray
from tests.support import encode, write_files


def waves(kind, seed, angle=None):
    """Their length tells the class. Their direction is random, unless it is given."""
    random, places = np.random.default_rng(seed), np.mgrid[:24, :24]
    angle, length = angle or random.uniform(0, 7), (5, 5.5, 6)[kind]
    along = places[0] * np.cos(angle) + places[1] * np.sin(angle)
    wave = 60 * np.sin(2 * np.pi * along / length + random.uniform(0, 7))
    return encode((wave[:, :, None] + random.normal(128, 30, (24, 24, 3))).clip(0, 255))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    counts = {"train": 150, "val": 15}
    files = {f"{x}/{n % 3}/{n}.png": waves(n % 3, [n, k]) for x, k in counts.items() for n in range(k)}
    return write_files(tmp_path_factory.mktemp("waves"), files)


def started(images, folder, **more):
    settings = {"data.train": images, "data.cache": folder / "cache", "data.image_size": 48}
    settings |= {"backbone": {"name": "tests.factories:patches", "frozen": True, "fast_features": False}}
    settings |= {"views.encoder": "tests.factories:maps", "views.image_size": 24}
    settings |= {"augmentation.follow_data": True, "inspection.copies": False, "inspection.outliers": False}
    return without_ray(load_config(None, (settings | more).items(), "smoke"), folder / "run")


def teachers_features(work):
    return Features.at_hand(work).for_teacher(work.table.of("val"))[:]


def test_the_turned_view_is_the_same_in_the_model_a_resumed_run_and_a_review(images, tmp_path):
    examine(run := started(images, tmp_path))
    before = run.views
    find_symmetries(run)
    assert "over four turns" in run.folder.record.notes["views"]
    assert run.views.agreement > before.agreement + 0.05

    features, expected = Features.at_hand(run), teachers_features(run)
    audit = features.audit(run.table.of(*AUDITED), {"CPU": 1})
    classifier = audit.classifier
    teacher = as_member(classifier, [*view_encoders(run).values()], features.blend)
    model = FromPixels(Ensemble([teacher]), run.data.weights).eval().requires_grad_(False)
    answers = model(torch.from_numpy(run.pixels(run.table.of("val")).gather())).numpy()
    assert answers == pytest.approx(classifier.probabilities(expected), abs=2e-3)

    write_label_issues(run.folder, run.table, audit)
    with open_review(run.folder, run.config, Terminal(quiet=True)) as review:
        assert teachers_features(review.session.work) == pytest.approx(expected, abs=1e-4)
    run.folder.views.unlink()
    examine(resumed := started(images, tmp_path))
    assert teachers_features(resumed) == pytest.approx(expected, abs=1e-4)


def test_it_is_rejected_if_the_labels_prefer_the_images_as_they_are(tmp_path):
    counts = {"train": 100, "val": 10}
    files = {
        f"{x}/{n % 2}/{n}.png": waves(0, [n, k], angle=(1 + n % 2) * np.pi / 2)
        for x, k in counts.items()
        for n in range(k)
    }
    examine(run := started(write_files(tmp_path / "waves", files), tmp_path))
    before, expected = run.views, teachers_features(run)
    try_averaging_turns(run)
    assert run.views is before and not run.folder.record.view_averages_turns
    assert np.array_equal(teachers_features(run), expected)


@pytest.mark.parametrize("settings", [{"augmentation.turn": 0}, {"time_budget": 1}])
def test_it_is_left_out_if_the_user_forbids_turning_or_time_is_short(images, tmp_path, settings):
    examine(run := started(images, tmp_path, **settings))
    run.budget = Budget(run.config.time_budget and 1e-6)
    find_symmetries(run)
    assert "on its side keeps its class" in run.folder.record.notes["symmetries"]
    assert not (run.folder.record.view_averages_turns or run.second_view.averages_turns)


@pytest.mark.parametrize(("seconds", "warns"), [(1e-6, True), (600, False)])
def test_a_run_says_at_its_start_if_the_features_will_overrun_the_budget(
    images, tmp_path, capsys, seconds, warns
):
    run = started(images, tmp_path, time_budget=600)
    run.budget = Budget(seconds)
    announce_duration(run)
    assert ("The features alone take" in "".join(capsys.readouterr())) == warns
