"""The report of a made-up run with a million images, a thousand classes and hostile names, in Chromium."""

import csv
import io
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import optuna
import pytest

from benchmarks.loopback import free_port, is_listening, wait_until
from coteach.core.spreadsheet import as_line, unescape_cell
from coteach.data.decisions import COLUMNS_OF_THE_REPORT
from coteach.report import gallery, tallies
from coteach.report.building import render
from coteach.report.evidence import Agreement, Evidence, Suspect
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import EpochResult, Ledger, TrialRecord
from coteach.runs.record import RunRecord
from coteach.runs.stored_run import open_run
from coteach.runs.summary import Summary
from orchestrator.config.schema import Config
from orchestrator.reporting import rebuild_report
from tests.support import encode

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
    folder = RunFolder(tmp_path_factory.mktemp("big run"), RunRecord(settings=config.by_key()))
    folder.record.finished_steps = {"baseline": 500, "stage_one": 8000}
    folder.save_record()
    write_trials(Ledger(folder.ledger), random)
    given, suggested = random.integers(0, 1000, (2, IMAGES))
    scores = random.random(IMAGES)
    given[:5], suggested[:5], scores[:5] = range(5), [1, 2, 3, 4, 5], np.linspace(1.1, 1, 5)
    # Noise compresses worst.
    picture = gallery.thumbnail(encode(random.integers(0, 256, (150, 200, 3))), 288)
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


def cards(page):
    return page.locator("#gallery figure")


def press(page, number, name):
    cards(page).nth(number).get_by_role("button", name=name).click()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return download.value.path()


def rows_of(file):
    header, *rows = csv.reader(io.StringIO(file.read_text("utf-8-sig")))
    assert header == list(COLUMNS_OF_THE_REPORT) and not any(
        cell.startswith("=") for row in rows for cell in row
    )
    return [list(map(unescape_cell, row)) for row in rows]


@pytest.mark.parametrize(("width", "scheme"), [(1120, "light"), (390, "dark")])
def test_it_is_small_and_readable_in_the_window(out, visit, width, scheme):
    assert (out / "report.html").stat().st_size < 10_000_000
    page = visit(out / "report.html", width, scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert cards(page).count() == 21 and page.evaluate("DATA.items.length") > 200
    assert page.locator(".matrix").first.locator("tr").count() == 25
    is_white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert is_white == (scheme == "light")
    assert (
        min(page.locator(".plot:visible").evaluate_all("all => all.map(x => x.width / x.naturalWidth)")) > 0.9
    )
    whole = "pre.command, #scores, .scroll:has(#classes), #final"
    assert page.locator(whole).evaluate_all("all => all.every(x => x.scrollWidth <= x.clientWidth + 1)")


def test_names_stay_text(page):
    assert page.locator("script").count() == 2 and not page.locator("img[src=x]").count()
    for number, name in enumerate(HOSTILE):
        assert f"Given {name}" in cards(page).nth(number).text_content()
    page.fill("#class-search", "=sum")
    assert page.locator("#classes tbody tr:visible td:first-child").all_inner_texts() == ["=SUM(A1)"]
    compile(page.inner_text("#load"), "report", "exec")


def test_the_filter_says_what_it_shows_and_agrees_with_the_cards_after_going_back(page):
    page.click("#more")
    assert cards(page).count() == 63 and page.evaluate("document.activeElement.ariaLabel").startswith(
        "Enlarge"
    )
    cards(page).last.scroll_into_view_if_needed()
    page.select_option("#class-filter", "given:1")
    assert 0 <= cards(page).first.bounding_box()["y"] < 400
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(100)
    shown, is_filtered = cards(page).all_text_contents(), page.input_value("#class-filter") == "given:1"
    assert all("Given =SUM(A1)" in text for text in shown) == is_filtered
    assert page.inner_text("#accept-shown") == f"Accept the {len(shown)} undecided shown"


def test_decisions_can_be_changed_outlive_a_reload_and_download_as_csv(page):
    assert page.is_disabled("#download")
    for number, button in [
        *enumerate(["Accept", "Accept", "Keep", "Accept", "Accept"]),
        (3, "Accept"),
        (0, "Keep"),
    ]:
        press(page, number, button)
    page.reload()
    assert sorted(rows_of(downloaded(page))) == sorted(
        [f"{CLASSES[n]}/{n}.png", CLASSES[n], CLASSES[n + 1], decision, CLASSES[n + 1], "report"]
        for n, decision in {0: "reject", 1: "accept", 2: "reject", 4: "accept"}.items()
    )
    page.click("#accept-shown")
    assert (
        page.inner_text("#tally").endswith("21 decided, 17 in bulk.")
        and "in bulk" in cards(page).last.inner_text()
    )
    page.click("#undo")
    assert page.inner_text("#tally").endswith(" 4 decided.")


def test_two_tabs_keep_each_others_decisions(page, out, visit):
    other = visit(out / "report.html", beside=page)
    page.click("#accept-shown")
    other.click("#more")
    press(other, 30, "Keep")
    page.locator("#tally", has_text="22 decided").wait_for()
    other.reload()
    assert len(rows_of(downloaded(other))) == 22


def test_keys_decide_on_a_large_picture_and_a_download_continues_elsewhere(page, out, visit):
    cards(page).first.locator("img").click()
    assert page.locator("dialog .stage img").bounding_box()["height"] > 400
    for keys in "a", "k", "n", "s", "a", "u", "/", *"ss 99", "ArrowDown", "Enter", *"a" * 20, "Escape":
        page.keyboard.press(keys)
    rows = rows_of(file := downloaded(page))
    assert [row[2:4] for row in rows[:4]] == [
        [CLASSES[1], "accept"],
        [CLASSES[2], "reject"],
        [CLASSES[3], "no_class"],
        ["class 990", "accept"],
    ]
    elsewhere = visit(out / "report.html")
    elsewhere.set_input_files("#load-decisions", file)
    elsewhere.locator("#loaded", has_text="Loaded 24 of").wait_for()
    assert rows_of(downloaded(elsewhere)) == rows and cards(elsewhere).count() == 42


def test_decisions_that_the_first_releases_report_stored_are_kept(page):
    stored = [[f"'=SUM(A1)/1.png,'=SUM(A1),{as_line([CLASSES[2]])}", "accept"]]
    page.evaluate("stored => localStorage.setItem(DATA.file, JSON.stringify(stored))", stored)
    page.reload()
    assert rows_of(downloaded(page))[0][:4] == ["=SUM(A1)/1.png", "=SUM(A1)", CLASSES[2], "accept"]


def test_a_sandboxed_frame_says_that_it_cannot_keep_decisions(out, visit):
    page = visit("about:blank")
    page.set_content("<iframe sandbox=allow-scripts></iframe>")
    page.locator("iframe").evaluate("(frame, html) => frame.srcdoc = html", (out / "report.html").read_text())
    page.frame_locator("iframe").locator("#unsaved").wait_for()


def test_the_final_models_settings_are_shown_and_explained(page):
    assert "t1 = " in page.inner_text("#final") and page.locator("dt", has_text="t1").count() == 1
    assert page.get_by_role("button", name="Copy").count() == page.locator("pre.command:visible").count() > 5
    assert len(set(page.locator("caption").all_inner_texts())) == page.locator("caption").count()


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
    html = render(run, summary(baseline, final, split), evidence, defaultdict(dict))
    audited = html.partition('id="verdict"')[2].partition("</p>")[0]
    assert all(text in audited for text in words) and "Validation scores were used for selection" in html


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
