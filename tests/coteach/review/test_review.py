"""`coteach review` as its server sees it, and what its decisions lead to."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.loopback import wait_until
from coteach.core.terminal import Terminal
from coteach.data.corrections import apply_corrections
from coteach.quality.review_queue import shuffled_by_id
from coteach.report.pages import with_corrections
from coteach.review.choices import RULED_OUT, UNDECIDED
from coteach.review.dealing import Dealer
from coteach.review.opening import open_review
from coteach.review.protocol import Sender
from coteach.runs.stored_run import finished_folder
from orchestrator.config.loading import load_config
from orchestrator.reviewing import stored_config
from tests.photographs import CLASSES
from tests.reviewing import Tab, ask, cleaned, decisions, serving, truth
from tests.support import open_source, picture, write_files, write_parquet


def test_it_answers_only_its_own_page_and_only_with_the_datasets_images(out):
    with serving(out) as url:
        tab = Tab(url)
        [item] = tab.sync(wants=1)["dealt"]
        assert url.startswith("http://127.0.0.1:") and ask(url, "image/0") == 200
        assert ask(url[:-2] + "/", "") == ask(url, "", Host="example.test") == 403
        assert ask(url, "sync", tab.sender, Origin="http://127.0.0.1:1") == 403
        routes = "image/-1", "image/138", "image/../config.yaml", "config.yaml"
        assert {ask(url, route) for route in routes} == {404}
        change = {"row": item["row"], "id": item["id"], "replaces": item["state"], "label": 0}
        for fault in {"row": 138}, {"label": 3}, {"row": "a"}, {"id": "another.jpg"}:
            answer = tab.sync(actions=[{"key": str(fault), "kind": "decide", "changes": [change | fault]}])
            assert answer == 400 or "not open in this review" in answer["outcomes"][0]["refusal"]
    assert not (out / "corrections.csv").exists()


def test_an_edit_of_the_file_and_a_row_about_a_lost_image_are_kept(out):
    with serving(out) as url:
        Tab(url).review_truly(1)
        with (out / "corrections.csv").open("a") as file:
            file.write("gone.jpg,ant,bee,accept,bee,hand\nphotos/right-9.jpg,ant,cow,accept,,\n")
        Tab(url).review_truly(1)
    assert {"gone.jpg", "photos/right-9.jpg"} < set(decisions(out).id) and len(decisions(out)) >= 4


def test_random_reviews_give_the_noise_rate_teach_the_teacher_and_become_the_trusted_set(out, coteach, visit):
    with serving(out, random_share=1, learns=True) as url:
        before, after = Tab(url).sync(), Tab(url).review_truly(70)
        (_, low, high), (_, wide_low, wide_high) = (
            map(float, re.findall(r"[\d.]+", state["figures"][2][0])) for state in (after, before)
        )
        assert low <= 100 * (15 + 1 + 12) / 138 <= high and high - low < (wide_high - wide_low) / 2
        wait_until(lambda: Tab(url).sync()["learnt"] == after["counts"]["decided"])
        page = visit(url)
        page.locator("#figures", has_text="by 70 random reviews").wait_for()
        commands = page.locator("pre.command").all_text_contents()
    saved = decisions(out)
    random = ((saved.chosen_by == "random") & (saved.decision != "no_class")).sum()
    assert commands[0].startswith("coteach run")
    output = coteach(*shlex.split(commands[2])[1:], "--out", out).output
    assert random > 50 and "The 50 reviews of random images are the trusted validation set" in output
    issues = pd.read_csv(out / "label_issues.csv", index_col="id")
    assert set(issues.index[issues.is_outlier]) == set(saved.id[saved.decision == "no_class"]) != set()
    with serving(out) as url:  # They have been applied to this very folder, and can still be changed.
        assert Tab(url).sync()["counts"]["decided"] == len(saved)


def test_reviews_by_priority_neither_validate_nor_count_toward_the_noise_rate(out, coteach):
    with serving(out, random_share=0) as url:
        state = Tab(url).review_truly(60)
    assert state["figures"][3][0].endswith(" of 50") and "random" not in set(decisions(out).chosen_by)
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


def as_label_studio_exports_it(number, task, choice):
    """The keys are those of version 1.23. With no choice, the task was skipped."""
    [prediction] = task["predictions"]
    result = prediction["result"][0] | {
        "value": {"choices": [choice]},
        "id": "x",
        "origin": "prediction-changed",
    }
    annotation = {
        "id": number,
        "completed_by": 1,
        "result": [result] if choice else [],
        "was_cancelled": not choice,
    }
    annotation |= {
        "ground_truth": False,
        "lead_time": 2.9,
        "prediction": prediction,
        "parent_prediction": number,
    }
    return {
        "id": number,
        "annotations": [annotation],
        "drafts": [],
        "predictions": [number],
        "data": task["data"],
    }


@pytest.mark.parametrize("name", ["export.json", "min.json", "export.csv"])
def test_label_studio_gets_the_queue_and_its_export_comes_back_as_corrections(
    out, audited, coteach, tmp_path, name
):
    output = coteach("tasks", out, "--output", tmp_path / "tasks.json", "--count", 4).output
    tasks, root = json.loads((tmp_path / "tasks.json").read_bytes()), re.search(r"ROOT=(\S+)", output)[1]
    assert all(Path(root, task["data"]["image"].split("?d=")[1]).is_file() for task in tasks)
    assert "SERVING_ENABLED=true" in output and f"with the path {audited / 'photos'}." in output
    answers = list(enumerate(zip(tasks, ["cow", "ant", "(no class)", None], strict=True), 1))
    flat = [
        task["data"] | {"id": n, "choice": x, "annotator": 1, "annotation_id": n, "lead_time": 2.9}
        for n, (task, x) in answers[:3]
    ]
    exports = {
        "export.json": json.dumps([as_label_studio_exports_it(n, *answer) for n, answer in answers]),
        "min.json": json.dumps(flat),
        "export.csv": pd.DataFrame(flat).sort_index(axis=1).to_csv(index=False),
    }
    file, ids = write_files(tmp_path, exports) / name, [task["data"]["coteach_id"] for task in tasks]
    train, review = apply_corrections(open_source(audited / "train.csv"), [str(file)], pytest.fail)
    assert [label for id, label, _ in train if id == ids[0]] == ["cow"]
    assert (review.selected, review.no_class) == (set(ids[:3]), {ids[2]})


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
    with serving(out, random_share=0) as url:
        first, second = Tab(url), Tab(url, "second")
        one, twin = sorted(first.grid("copies")[0], key=lambda item: item["id"])
        first.do("decide", [one], label=0)
        assert "first has since seen" in second.do("decide", [twin], label=1)["refusal"]
        assert not second.do("decide", [twin | {"state": 0}], label=1)["refusal"]
        assert "only second can" in first.do("decide", [twin | {"state": 1}], label=UNDECIDED)["refusal"]
        assert "Not undone: second has since" in first.do("undo")["refusal"]
        assert "nothing of yours" in first.do("undo")["refusal"]
    assert decisions(out)[["id", "suggested_label", "reviewer"]].to_numpy().tolist() == [
        [twin["id"], "bee", "second"]
    ]


def test_not_copies_is_refused_on_stale_facts_and_a_confirmed_copy_stays(out, coteach):
    with serving(out) as url:
        group = (tab := Tab(url)).grid("copies")[0]
        Tab(url, "second").do("decide", group[:1], label=0)
        assert "second has since seen" in tab.do("separate", group)["refusal"]
        tab.do("decide", [group[1] | {"state": 0}], label=0)
    assert {item["id"] for item in group} < set(cleaned(coteach, out).index)


def test_taking_a_decision_back_keeps_the_refusal_before_it(sure_out):
    with serving(sure_out) as url:
        item = (tab := Tab(url)).grid("sure")[0][0]
        for state, label in (UNDECIDED, RULED_OUT), (RULED_OUT, item["given"]), (item["given"], UNDECIDED):
            assert not tab.do("decide", [item | {"state": state}], label=label)["refusal"]
    assert decisions(sure_out).set_index("id").decision[item["id"]] == "ruled_out"


def test_a_file_that_cannot_be_read_holds_the_saves_up_and_an_old_one_keeps_its_cells(out):
    old = "id,given_label,suggested_label,decision\nphotos/right-9.jpg,ant,cow,{}\n"
    with serving(out) as url:
        [item] = (tab := Tab(url)).sync(wants=1)["dealt"]
        change = {"row": item["row"], "id": item["id"], "replaces": UNDECIDED, "label": 0}
        for word in "rejct", "reject":
            (out / "corrections.csv").write_text(old.format(word))
            answer = tab.sync(actions=[{"key": "k", "kind": "decide", "changes": [change]}])
            assert (answer == 503) == (word == "rejct")
    assert decisions(out).iloc[0, 2:4].tolist() == ["cow", "reject"] and item["id"] in set(decisions(out).id)
    with serving(out) as url:  # The page undoes it, by a key that this server has never seen.
        Tab(url).sync(actions=[{"key": "u", "kind": "undo", "undoes": "k", "changes": [change]}])
    assert len(decisions(out)) == 1


def test_an_action_that_is_sent_twice_is_done_once(out):
    with serving(out) as url:
        (tab := Tab(url)).review_truly(3)
        for _ in range(2):
            tab.sync(actions=[{"key": "once", "kind": "undo"}])
    assert (decisions(out).chosen_by != "copy").sum() == 2


def test_a_reviewer_can_undo_their_own_after_a_restart(out):
    with serving(out) as url:
        Tab(url).review_truly(2)
        Tab(url, "=second").review_truly(1)
    before = decisions(out).query("chosen_by != 'copy'")
    with serving(out) as url:
        assert Tab(url).do("undo")["item"]["id"] == before.id.iloc[1]
    assert decisions(out).query("chosen_by != 'copy'").reviewer.tolist() == ["first", "'=second"]


def test_what_was_suggested_stays_however_a_decision_changes(out):
    with serving(out, random_share=0, learns=True) as url:
        [item] = (tab := Tab(url)).sync(wants=1)["dealt"]
        tab.do("decide", [item], label=(mistake := (item["suggested"] + 1) % 3), chosen_by="priority")
        wait_until(lambda: tab.sync()["learnt"])
        again = next(x for x in tab.grid("decided")[0] if x["id"] == item["id"])
        assert (again["suggested"], again["doubt"]) == (item["suggested"], item["doubt"])
        tab.do("decide", [again], label=(mistake + 1) % 3, shown=mistake)
    row = decisions(out).set_index("id").loc[item["id"]]
    assert (row.shown, row.chosen_by) == (CLASSES[item["suggested"]], "priority")


def test_a_page_that_has_gone_silent_gives_its_images_up(out):
    with open_review(folder := finished_folder(str(out)), stored_config(folder), Terminal()) as review:
        now, dealt = [0.0], []
        dealer = Dealer(review.session, lambda: now[0])
        for tab, now[0] in ("a", 0), ("b", 0), ("c", 1000):
            dealer.hold(sender := Sender(tab=tab, reviewer=tab), [])
            dealt.append(dealer.deal(sender, 5).keys())
    assert dealt[0] == dealt[2] and not dealt[0] & dealt[1] and len(dealt[1]) == 5


def test_the_page_the_report_and_the_terminal_have_the_same_numbers(sure_out, coteach, visit):
    said = coteach("audit", sure_out / "config.yaml", "--out", sure_out).output
    with serving(sure_out) as url:
        state = Tab(url).sync()
    _, (suspects, _), (noise, _) = state["figures"]
    report = visit(sure_out / "report.html").inner_text("#labels .answer")
    assert f"{suspects} labels look wrong, and {state['counts']['junk']} more images" in report
    assert re.search(rf"Labels that look wrong +{suspects}\b", said)
    assert re.findall(r"[\d.]+%", noise) == re.findall(r"[\d.]+%(?! interval)", report)
    assert "--corrections" not in state["commands"]["run"]


def test_a_file_with_the_users_own_columns_is_not_rewritten(out, coteach):
    (out / "corrections.csv").write_text("id,label,note\nphotos/right-3.jpg,ant,mine\n")
    assert "Give yours another name" in coteach("review", out, "--no-browser", status=2).stderr


def test_a_second_rounds_sample_takes_in_what_the_first_chose(audited, tmp_path):
    train = open_source(audited / "train.csv")
    ids = np.array(train.ids.to_pylist())[shuffled_by_id(train.ids.to_pylist())]
    kinds = {id: "priority" if number % 5 == 3 else "Random" for number, id in enumerate(ids[:20])}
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
