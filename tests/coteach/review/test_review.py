"""`coteach review` as a person and a browser meet it, and what its decisions lead to."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from coteach.core.terminal import Terminal
from coteach.data.corrections import apply_corrections
from coteach.quality.review_queue import shuffled_by_id
from coteach.report.pages import with_corrections
from coteach.review.opening import open_review
from coteach.review.server import ReviewServer
from coteach.runs.stored_run import finished_folder
from orchestrator.cli import app
from orchestrator.config.loading import load_config
from orchestrator.reviewing import stored_config
from tests.photographs import CLASSES, PATCHES, write_photographs
from tests.support import open_source, picture, write_files, write_parquet


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """An audit with no trusted images. With no backbone, opening it loads no torch."""
    root = write_photographs(tmp_path_factory.mktemp("insects"))
    words = ["audit", "--train", root / "train.csv", "--preset=quick", "--out", root / "audit"]
    assert CliRunner().invoke(app, [*map(str, words), f"--set=data.cache={root / 'cache'}"]).exit_code == 0
    return root


@pytest.fixture
def out(audited, tmp_path):
    return shutil.copytree(audited / "audit", tmp_path / "audit")


@contextmanager
def serving(out, random_share=None, learns=False):
    with (
        ReviewServer(0) as server,
        open_review(
            folder := finished_folder(str(out)), stored_config(folder), Terminal(), random_share
        ) as review,
    ):
        server.attach(review, Terminal())
        if not learns:
            server.refitter.stop()
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server.url
        server.shutdown()


def ask(url, route, changes=None, **headers):
    (connection := HTTPConnection(urlsplit(url).netloc)).request(
        "GET" if changes is None else "POST",
        urlsplit(url).path + route,
        None if changes is None else json.dumps({"changes": changes}),
        headers,
    )
    response = connection.getresponse()
    return json.load(response) if "json" in response.getheader("Content-Type") else response.status


def truth(id):
    kind, number = re.findall(r"(\w+)-(\d+)", id.replace("val", "0").replace("test", "1"))[0]
    return -1 if kind == "junk" else int(number) % 3


def review_truly(url, count):
    state = ask(url, "state")
    for _ in range(count):
        item = state["queue"][0]
        change = {"row": item["row"], "label": truth(item["id"]), "shown": item["suggested"]}
        state = ask(url, "decide", [change | {"chosen_by": "random" if item["is_random"] else "priority"}])
    return state


def decisions(out):
    return pd.read_csv(out / "corrections.csv", keep_default_na=False)


def shown_id(page):
    return page.locator("#queue .id").get_attribute("title")


def press(page, *keys):
    """And wait until the server has answered."""
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_function("() => !isBusy")


def test_one_key_makes_each_kind_of_decision_and_undoes_it(out, visit):
    with serving(out, random_share=0) as url:
        page, ids = visit(url), []
        for keys in ["a"], ["k"], ["3"], ["/", "b", "Enter"], ["n"], ["s"], ["a"]:
            ids.append(shown_id(page))
            press(page, *keys)
        page.reload()
        shown_id(page)
        press(page, "u")
        assert shown_id(page) == ids[6] and len(set(ids)) == 7
        assert page.locator("#queue .stage img").evaluate("x => x.decode().then(() => x.naturalWidth)") > 32
        assert (
            page.locator("#queue .choice").count() == 3 and page.locator("#queue .examples img").count() == 12
        )
    saved = decisions(out).query("chosen_by != 'copy'").set_index("id")
    labels = saved.suggested_label.where(saved.decision == "accept", saved.given_label)
    assert saved.index.tolist() == ids[:5] and saved.decision.iloc[4] == "no_class"
    assert labels[:4].tolist() == [saved.shown.iloc[0], saved.given_label.iloc[1], "cow", "bee"]


def test_on_a_dark_phone_a_grid_is_confirmed_by_touch_and_a_group_gets_one_label(
    audited, coteach, tmp_path, visit
):
    # With features, the junk is set aside, and the teacher is sure of the rest.
    coteach("audit", "--train", audited / "train.csv", *PATCHES, "--out", out := tmp_path / "with features")
    with serving(out) as url:
        page = visit(url, 390, scheme="dark")
        for view in "sure", "copies", "queue", "finish", "sure":
            page.click(f"nav [href='#{view}']")
            page.locator(f"nav [href='#{view}'][aria-current]").wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        count = page.locator("#cards figure").count()
        page.locator("#cards input").first.uncheck()
        page.get_by_role("button", name=f"Confirm these {count - 1}").click()
        page.locator("#saved", has_text=f"Saved {count - 1}").wait_for()
        assert (decisions(out).chosen_by == "bulk").sum() == count - 1 > 1
        press(page, "u")
        assert decisions(out).empty
        page.click("nav [href='#copies']")
        page.locator(".conflict").get_by_role("button", name="All are ant").click()
        page.locator("#saved", has_text="is ant").wait_for()
        page.click("nav [href='#decided']")
        page.locator("#about", has_text="Your decisions").wait_for()
        page.locator("#cards .picture").first.click()
        page.locator("dialog").get_by_role("button", name="No class").click()
        page.locator("dialog").wait_for(state="hidden")
    saved = decisions(out)
    assert sorted(saved.id) == ["photos/conflict-3.jpg", "photos/right-3.jpg"] and set(saved.decision) == {
        "no_class"
    }


def test_nothing_is_lost_through_two_tabs_and_a_kill_and_a_second_server_is_refused(out, visit, coteach):
    command = [Path(sys.executable).with_name("coteach"), "review", out, "--no-browser", "--random-share=1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\S+", line)))
            assert "is being reviewed already" in coteach("review", out, status=2).stderr
            first, ids = visit(url), []
            for page in first, first, None, None:
                page = page or visit(url, beside=first)
                ids.append(shown_id(page))
                press(page, "k")
        finally:
            server.kill()
    press(first, "a")
    assert "Not saved" in first.inner_text("body > .alert")
    assert set(decisions(out).id) >= set(ids) and len(set(ids)) == 4
    with serving(out) as url:
        assert ask(url, "state")["decided"] == len(decisions(out))


def test_it_answers_only_its_own_page_and_only_with_the_datasets_images(out):
    with serving(out) as url:
        change = [{"row": 0, "label": 1}]
        assert url.startswith("http://127.0.0.1:") and ask(url, "image/0") == 200
        assert ask(url[:-2] + "/", "state") == ask(url, "state", Host="example.test") == 403
        assert ask(url, "decide", change, Origin="http://127.0.0.1:1") == 403
        assert {
            ask(url, route) for route in ("image/-1", "image/138", "image/../config.yaml", "config.yaml")
        } == {404}
        assert {ask(url, "decide", [x]) for x in ({"row": 138}, {"row": 0, "label": 3}, {"row": "a"})} == {
            400
        }
    assert not (out / "corrections.csv").exists()


def test_an_edit_of_the_file_and_a_row_about_a_lost_image_are_kept(out):
    with serving(out) as url:
        review_truly(url, 1)
        with (out / "corrections.csv").open("a") as file:
            file.write("gone.jpg,ant,bee,accept,bee,hand\nphotos/right-9.jpg,ant,cow,accept,,\n")
        review_truly(url, 1)
    assert {"gone.jpg", "photos/right-9.jpg"} < set(decisions(out).id) and len(decisions(out)) >= 4


def test_random_reviews_give_the_noise_rate_teach_the_teacher_and_become_the_trusted_set(out, coteach, visit):
    with serving(out, random_share=1, learns=True) as url:
        before, after = ask(url, "state"), review_truly(url, 70)
        (_, low, high), (_, wide_low, wide_high) = after["noise"], before["noise"]
        assert low <= (15 + 1 + 12) / 138 <= high and high - low < (wide_high - wide_low) / 2
        page = visit(url)
        page.locator("#decided-count", has_text=f"has learnt {after['decided']}").wait_for()
        commands = page.locator("pre.command").all_text_contents()
    saved = decisions(out)
    random = ((saved.chosen_by == "random") & (saved.decision != "no_class")).sum()
    assert commands[0].startswith("coteach run") and after["random"] >= 70
    output = coteach(*shlex.split(commands[1])[1:], "--out", out).output
    assert random > 50 and "The 50 reviews of random images are the trusted validation set" in output
    issues = pd.read_csv(out / "label_issues.csv", index_col="id")
    assert set(issues.index[issues.is_outlier]) == set(saved.id[saved.decision == "no_class"]) != set()
    with serving(out) as url:  # They have been applied to this very folder, and can still be changed.
        assert ask(url, "state")["decided"] == len(saved)


def test_reviews_by_priority_neither_validate_nor_count_toward_the_noise_rate(out, coteach):
    with serving(out, random_share=0) as url:
        state = review_truly(url, 60)
    assert state["recent"] == 50 and state["random"] < 10
    report = json.loads(
        coteach("check", out / "config.yaml", "--corrections", out / "corrections.csv", "--json").stdout
    )
    assert not report["trusted_val"] and report["counts"]["val"] < 14


@pytest.mark.parametrize("name", ["cleaned.csv", "cleaned.parquet"])
def test_the_cleaned_dataset_has_the_decisions_and_suggestions_and_no_copies(out, coteach, tmp_path, name):
    rows = [f"photos/junk-{n}.jpg,,,no_class" for n in range(12)] + ["photos/right-9.jpg,ant,cow,accept"]
    write_files(out, {"corrections.csv": "\n".join(["id,given_label,suggested_label,decision", *rows])})
    coteach("clean", out, "--output", tmp_path / name)
    labels = {Path(id).stem: label for id, label, _ in open_source(tmp_path / name)}
    assert len(labels) == 120 + 2 and labels.pop("right-9") == "cow"
    assert all(label == CLASSES[truth(id)] for id, label in labels.items())
    assert {"copy-0", "right-1"} <= labels.keys()  # The larger of two copies, and the less compressed.
    assert json.loads(coteach("check", "--train", tmp_path / name, "--json").stdout)["skipped"] == []


def test_no_export_overwrites_an_input(out, audited, coteach):
    for file in audited / "train.csv", out / "label_issues.csv":
        assert "would overwrite" in coteach("clean", out, "--output", file, status=2).stderr


def test_label_studio_gets_the_queue_and_its_export_comes_back_as_corrections(
    out, audited, coteach, tmp_path
):
    output = coteach("tasks", out, "--output", tmp_path / "tasks.json", "--count", 5).output
    tasks, root = (
        json.loads((tmp_path / "tasks.json").read_bytes()),
        output.split("DOCUMENT_ROOT=")[1].strip(),
    )
    assert len(tasks) == 5 and all(
        Path(root, task["data"]["image"].split("?d=")[1]).is_file() for task in tasks
    )
    for task in tasks:
        result = task["predictions"][0]["result"][0] | {"value": {"choices": ["cow"]}}
        task["annotations"] = [{"id": 1, "completed_by": 1, "result": [result]}]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    assert (
        "with 5 reviewed"
        in coteach("check", out / "config.yaml", "--corrections", tmp_path / "export.json").output
    )


def test_images_inside_parquet_are_shown_and_cleaned_as_parquet(coteach, tmp_path):
    images = [picture((200 * (n % 2), 0, 0), n) for n in range(20)]
    train = write_parquet(tmp_path / "train.parquet", image=images, label=[n % 2 for n in range(20)])
    coteach("audit", "--train", train, "--out", (out := tmp_path / "audit"))
    assert (
        ".parquet, which holds them" in coteach("clean", out, "--output", tmp_path / "a.csv", status=2).stderr
    )
    coteach("clean", out, "--output", tmp_path / "a.parquet")
    assert sorted(open_source(tmp_path / "a.parquet").contents()) == sorted(images)


def test_votes_are_weighed_and_each_annotator_is_scored(audited, coteach, tmp_path, visit):
    rows = [
        f"photos/right-{n}.jpg,{CLASSES[(n + (who == '=careless' and n % 2)) % 3]},{who}"
        for n in range(120)
        for who in ("=careless", "careful")[: 1 + (n % 4 < 2)]
        if n % 8 != 7
    ]
    votes = write_files(tmp_path, {"votes.csv": "\n".join(["image,label,worker", *rows])}) / "votes.csv"
    coteach(
        "audit",
        "--train",
        votes,
        "--preset=quick",
        f"--set=data.image_root={audited}",
        "--out",
        tmp_path / "out",
    )
    issues, scores = (pd.read_csv(tmp_path / "out" / name) for name in ("label_issues.csv", "annotators.csv"))
    assert len(issues) == 105 and issues.suggested_label.tolist() == [CLASSES[truth(id)] for id in issues.id]
    assert scores.annotator.tolist() == ["'=careless", "careful"] and scores.labels.tolist() == [105, 60]
    assert scores.error_rate.tolist() == pytest.approx([45 / 105, 0], abs=0.05)
    assert "=careless" in visit(tmp_path / "out/report.html").inner_text("#annotators")


def test_neither_a_copys_decision_nor_a_late_undo_overrules_a_person(out):
    with open_review(folder := finished_folder(str(out)), stored_config(folder), Terminal()) as review:
        first, twin = (review.session.ids.index(f"photos/{x}-3.jpg") for x in ("right", "conflict"))
    with serving(out, random_share=0) as url:
        skipped = ask(url, "skip", [{"row": first}])["undo"]
        ask(url, "decide", [{"row": first, "label": 0, "shown": 0}])
        ask(url, "decide", [{"row": twin, "label": 1, "shown": 1}])
        ask(url, "restore", skipped)
    saved = decisions(out).set_index("id").suggested_label
    assert saved.to_dict() == {"photos/right-3.jpg": "ant", "photos/conflict-3.jpg": "bee"}


def test_a_file_with_the_users_own_columns_is_not_rewritten(out, coteach):
    (out / "corrections.csv").write_text("id,label,note\nphotos/right-3.jpg,ant,mine\n")
    assert "Give yours another name" in coteach("review", out, "--no-browser", status=2).stderr


def test_a_second_rounds_sample_takes_in_what_the_first_chose(audited, tmp_path):
    train = open_source(audited / "train.csv")
    ids = np.array(train.ids.to_pylist())[shuffled_by_id(train.ids.to_pylist())]
    kinds = {id: "priority" if number % 5 == 3 else "random" for number, id in enumerate(ids[:20])}
    rows = [f"{id},ant,{kind}" for id, kind in (kinds | {ids[50]: "priority"}).items()]
    (file := tmp_path / "reviews.csv").write_text("\n".join(["id,label,chosen_by", *rows]))
    _, review = apply_corrections(train, [str(file)], print)
    assert (review.random, review.selected) == (set(ids[:20]), {ids[50]})


def test_a_class_of_nothing_but_junk_is_dropped(coteach, tmp_path):
    files = [f"{name}/{number}.png" for name in ("cat", "dog", "misc") for number in range(4)]
    write_files(tmp_path / "data", {file: picture(seed=seed) for seed, file in enumerate(files)})
    rows = [f"{file},misc,,no_class" for file in files[8:]]
    (file := tmp_path / "reviews.csv").write_text(
        "\n".join(["id,given_label,suggested_label,decision", *rows])
    )
    coteach("audit", "--train", tmp_path / "data", "--corrections", file, "--out", tmp_path / "audit")
    assert json.loads((tmp_path / "audit/summary.json").read_text())["classes"] == ["cat", "dog"]
    command = with_corrections("run", finished_folder(str(tmp_path / "audit")), [])
    assert load_config(Path(shlex.split(command)[2])).command.for_photographs.backbone.is_pretrained
