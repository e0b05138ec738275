"""The report of a made-up run with a million images, a thousand classes and hostile names, in Chromium."""

import csv
import io
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import optuna
import pytest

from benchmarks.loopback import free_port, is_listening, wait_until
from orchestrator.config import Config, locations
from orchestrator.report import gallery, tallies
from orchestrator.report.building import rebuild_report, render
from orchestrator.report.evidence import Agreement, Evidence, Suspect
from orchestrator.runs.folder import RunFolder
from orchestrator.runs.ledger import Ledger, TrialRecord
from orchestrator.runs.stored_run import open_run
from orchestrator.runs.summary import Summary
from stored_data.spreadsheet import unescape_cell
from tests.support import encode
from trainables.specs import EpochResult

HOSTILE = [
    "</script><script>alert(1)</script>",
    "=SUM(A1)",
    'a/b, "c"',
    "<img src=x onerror=alert(2)>",
    "{{ 7 * 7 }} $猫$",
]
CLASSES = [*HOSTILE, "long" * 200, *(f"class {number}" for number in range(994))]
IMAGES, TRIALS = 1_000_000, 60


def write_trials(ledger, random):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for number in range(TRIALS):
        params = Config().stage_one.space.suggest(study.ask())
        scores = (0.8 - 0.3 * params["t1"] + random.normal(0, 0.005, 40)) * np.linspace(0.5, 1, 40)
        fixed = {
            "train_loss": 1,
            "best_val_accuracy": 0,
            "learning_rate": 1,
            "kept_features": [9],
            "seconds": 1,
        }
        epochs = [EpochResult(epoch=epoch, val_accuracy=x, **fixed) for epoch, x in enumerate(scores, 1)]
        state, step = {1: "stopped", 2: "failed"}.get(number, "finished"), "stage_one"
        ledger.save(
            TrialRecord(
                id=f"{step}-{number:03d}",
                step=step,
                number=number,
                params=params,
                seed=0,
                state=state,
                epochs=epochs,
            )
        )


def summary(baseline=0.7, final=0.8, split="test", **changes):
    def result(score):
        return {
            "val_accuracy": score,
            "test_accuracy": score if split == "test" else None,
            "trials": ["stage_one-000"],
        }

    model = {
        "name": "big",
        "version": 1,
        "uri": "models:/big/1",
        "tracking_uri": "sqlite:////it's here/mlflow.db",
    }
    return Summary(
        classes=CLASSES,
        counts={"train": IMAGES, "val": 5000, "test": 50_000},
        seconds=9000,
        noise_rate=0.4,
        flagged=400_000,
        model=model | {"champion": True, "champion_reason": "It is the champion."},
        trials={"stage_one": TRIALS, "stage_two": 0},
        results={"baseline": result(baseline), "stage_one": result(final), "final": result(final)},
        best_step="stage_one",
        trusted_val=True,
        warnings=[f"Skipped: {HOSTILE[0]}"],
        notes=[],
        **changes,
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    random, config = np.random.default_rng(0), Config()
    folder = RunFolder(tmp_path_factory.mktemp("big run"), locations.run_identity(config, "data"))
    folder.state.finished_steps = {"baseline": 500, "stage_one": 8000}
    folder.save_state()
    write_trials(Ledger(folder.ledger), random)
    given, suggested = random.integers(0, 1000, (2, IMAGES))
    scores = random.random(IMAGES)
    given[:5], suggested[:5], scores[:5] = range(5), [1, 2, 3, 4, 5], np.linspace(1.1, 1, 5)
    picture = gallery.thumbnail(encode(random.integers(0, 256, (150, 200, 3))))  # Noise compresses worst.
    rows = gallery.choose(given, scores, is_flagged := scores > 0.6)
    Evidence(
        agreement={"val": Agreement(images=5000), "test": Agreement(images=50_000)},
        given=np.bincount(given).tolist(),
        flagged=np.bincount(given[is_flagged]).tolist(),
        suspects=gallery.within_budget(
            Suspect(
                id=f"{CLASSES[given[r]]}/{r}.png",
                given=given[r],
                suggested=suggested[r],
                score=scores[r],
                picture=picture,
            )
            for r in rows
        ),
        noise=tallies.confusions(
            np.bincount(1000 * suggested + given).reshape(1000, -1) + np.eye(1000) * 1500
        ),
        failures=tallies.failures(
            "test", given[:50_000], np.where(is_flagged, suggested, given)[:50_000], scores[:50_000], 1000
        ),
    ).save(folder.evidence)
    summary().save(folder.summary)
    rebuild_report(str(folder.path))
    return folder.path


@pytest.fixture
def page(out, visit):
    return visit(out / "report.html")


@pytest.mark.parametrize("width", [1120, 400])
def test_it_is_small_and_fits_the_window(out, visit, width):
    assert (out / "report.html").stat().st_size < 10_000_000
    page = visit(out / "report.html", width)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("figure:visible").count() == 21 < 400 < page.locator("figure").count()
    assert page.locator(".matrix").first.locator("tr").count() == 25


def test_names_stay_text(page):
    assert page.locator("script").count() == 2 and not page.locator("img[src=x]").count()
    for number, name in enumerate(HOSTILE):
        assert f"Given {name}" in page.locator("figure").nth(number).inner_text()
    page.fill("#class-search", "=sum")
    assert page.locator("#classes tbody tr:visible td:first-child").all_inner_texts() == ["=SUM(A1)"]
    compile(page.inner_text("#load"), "report", "exec")


def test_the_filter_shows_a_class_as_given_or_suggested(page):
    page.click("#more")
    assert page.locator("figure:visible").count() == 63
    page.select_option("#class-filter", "1")
    shown = page.locator("figure:visible").all_inner_texts()
    assert len(shown) >= 2 and all("=SUM(A1)" in text for text in shown)
    assert not page.is_visible("#more")


def test_decisions_can_be_changed_outlive_a_reload_and_download_as_csv(page):
    assert page.is_disabled("#download")
    for number, button in enumerate(["Accept", "Accept", "Reject", "Accept", "Accept"]):
        page.locator("figure").nth(number).get_by_role("button", name=button).click()
    page.locator("figure").nth(3).get_by_role("button", name="Accept").click()
    page.locator("figure").nth(0).get_by_role("button", name="Reject").click()
    page.reload()
    assert page.inner_text("#tally") == "2 accepted, 2 rejected"
    with page.expect_download() as download:
        page.click("#download")
    header, *rows = csv.reader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert header == ["id", "given_label", "suggested_label", "decision"]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert [list(map(unescape_cell, row)) for row in rows] == [
        [f"{CLASSES[n]}/{n}.png", CLASSES[n], CLASSES[n + 1], decision]
        for n, decision in {0: "reject", 1: "accept", 2: "reject", 4: "accept"}.items()
    ]
    page.click("#accept-shown")
    assert page.inner_text("#tally") == "19 accepted, 2 rejected"


def test_the_parameter_that_decides_is_the_most_important(page):
    assert page.locator(".importances th").first.inner_text() == "t1"


@pytest.mark.parametrize(
    ("baseline", "final", "split", "words"),
    [
        (0.7, 0.8, "test", ["Yes.", "more than noise"]),
        (0.8, 0.801, "test", ["Not measurably.", "within noise"]),
        (0.8, 0.7, "test", ["No.", "−10.0 points"]),
        (0.7, 0.8, "val", ["It seems so.", "These same images chose the model"]),
    ],
)
def test_the_verdict_is_plain(out, baseline, final, split, words):
    run = open_run(str(out))
    run.trials["stage_one"][2:] = []
    agreement = {"val": Agreement(images=5000), split: Agreement(images=5000)}
    evidence = Evidence(agreement=agreement, given=[1], flagged=[0], suspects=[])
    html = render(run, summary(baseline, final, split), evidence)
    verdict = html.partition('id="verdict"')[2].partition("</p>")[0]
    assert all(text in verdict for text in words) and "Validation scores were used for selection" in html


def test_optuna_dashboard_opens_the_studies(out):
    storage, port = f"sqlite:///{out / 'optuna.db'}", free_port()
    trials = optuna.load_study(study_name="stage_one", storage=storage).trials
    assert [trial.state.name for trial in trials[:3]] == ["COMPLETE", "PRUNED", "FAIL"]
    first = Ledger(out / "ledger").trials("stage_one")[0]
    assert (len(trials), trials[0].params, trials[0].value) == (TRIALS, first.params, first.best.score)
    command = [
        Path(sys.executable).with_name("optuna-dashboard"),
        storage,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as dashboard:
        try:
            wait_until(lambda: is_listening(port) or dashboard.poll() is not None)
            assert b"stage_one-059" in urlopen(f"http://127.0.0.1:{port}/api/studies/1").read()
        finally:
            dashboard.kill()
