"""The review's page in Chromium, from a key or a click to the cleaned dataset."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd

from tests.reviewing import Tab, cleaned, decisions, serving

CONFLICT = ["photos/conflict-3.jpg", "photos/right-3.jpg"]


def shown_id(page):
    page.wait_for_function("() => document.querySelector('#queue .stage img')?.naturalWidth")
    return page.locator("#queue .id").get_attribute("title")


def saved(page):
    page.wait_for_function("() => !outbox.waiting.length")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    saved(page)


def slow_down(page, milliseconds):
    conditions = {"offline": False, "latency": milliseconds, "downloadThroughput": -1, "uploadThroughput": -1}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", conditions)


def own(out):
    """The decisions, without those that copies took over."""
    return decisions(out).query("chosen_by != 'copy'").set_index("id")


def card_ids(page):
    page.locator("#cards:not([inert]) figure").first.wait_for()
    return page.locator("#cards .id").evaluate_all("all => all.map(x => x.title)")


def test_one_key_makes_each_kind_of_decision_and_undoes_it(out, visit, coteach):
    with serving(out, random_share=0) as url:
        page, ids = visit(url), []
        page.fill("#reviewer", "night shift")
        page.keyboard.press("Enter")
        for keys in ["a"], ["k"], ["3"], ["/", "b", "Enter"], ["n"], ["s"], ["a"]:
            ids.append(shown_id(page))
            press(page, *keys)
        page.reload()
        shown_id(page)
        press(page, "u")
        assert shown_id(page) == ids[6] and len(set(ids)) == 7
        assert (
            page.locator("#queue .choice").count() == 3 and page.locator("#queue .choice img").count() == 12
        )
    rows, labels = own(out), cleaned(coteach, out).label
    assert rows.index.tolist() == ids[:5] and set(rows.reviewer) == {"night shift"} and ids[4] not in labels
    assert labels[ids[:4]].tolist() == [rows.shown.iloc[0], rows.given_label.iloc[1], "cow", "bee"]


def test_at_five_keys_a_second_over_a_slow_line_each_does_what_it_meant(out, visit):
    with serving(out) as url:
        page, meant = visit(url), {}
        shown_id(page)
        slow_down(page, 250)
        typed = [
            *[(["1"], "ant"), (["2"], "bee"), (["3"], "cow")] * 7,
            (["1", "u", "/", "b", "e", "Enter"], "bee"),
        ]
        for keys, label in typed:
            meant[page.locator("#queue .id").get_attribute("title")] = label
            for key in keys:
                page.keyboard.press(key)
                page.wait_for_timeout(200)
        assert page.inner_text("#saved").startswith("Saving")
        saved(page)
    rows = own(out)
    labels = rows.suggested_label.where(rows.decision == "accept", rows.given_label)
    assert len(meant) == 22 and labels.to_dict() == meant


def test_nothing_is_decided_before_its_picture_shows(out, visit):
    with serving(out) as url:
        page, held = visit(url + "#finish"), []
        page.route("**/image/*", lambda request: held.append(request))
        page.click("nav [href='#queue']")
        page.locator("#queue .id").wait_for()
        press(page, "a")
        assert "not on screen yet" in page.inner_text("#queue") and not (out / "corrections.csv").exists()
        for request in held:
            request.continue_()
        id = shown_id(page)
        press(page, "a")
    assert own(out).index.tolist() == [id]


def test_two_tabs_get_other_images_and_each_undoes_its_own(out, visit):
    with serving(out) as url:
        ids = {(first := visit(url)): [], visit(url, beside=first): []}
        for page in [*ids] * 10:
            ids[page].append(shown_id(page))
            press(page, "k")
        first.reload()
        shown_id(first)
        press(first, "u")
    *of_first, undone = ids[first]
    assert len(own(out)) == 19 and undone not in own(out).index and set(of_first) < set(own(out).index)


def test_a_decision_on_stale_facts_is_refused_in_plain_sight(out, visit):
    with serving(out) as url:
        id = shown_id(page := visit(url))
        item = {"row": page.evaluate("queue.hand().holds[0]"), "id": id, "state": -2, "suggested": 0}
        Tab(url, "quicker").do("decide", [item], label=2)
        press(page, "n")
        assert f"Not saved: quicker has since seen {id}, and decided that it is cow" in page.inner_text(
            "#refusals"
        )
    assert own(out).reviewer.tolist() == ["quicker"]


def test_what_a_killed_server_missed_is_saved_by_the_next(out, visit, coteach):
    command = [Path(sys.executable).with_name("coteach"), "review", out, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\S+", line)))
            assert "is being reviewed already" in coteach("review", out, status=2).stderr
            ids = [shown_id(page := visit(url))]
            press(page, "k")
            ids.append(shown_id(page))
        finally:
            server.kill()
    page.keyboard.press("k")
    page.locator("#fault", has_text="Not saved yet: 1 step").wait_for()
    with serving(out, port=urlsplit(url).port) as url:
        shown_id(later := visit(url, beside=page))
        saved(later)
    assert own(out).index.tolist() == ids


def test_a_double_click_makes_one_decision(sure_out, visit):
    with serving(sure_out) as url:
        shown_id(page := visit(url))
        page.locator("#queue .choice").first.dblclick(delay=40)
        saved(page)
        assert len(own(sure_out)) == 1
        page.click("nav [href='#sure']")
        ids = card_ids(page)
        for picture in page.locator("#cards .picture").all()[4:7]:
            picture.dblclick(delay=80)
            assert page.is_visible("dialog")
            page.keyboard.press("Escape")
        page.get_by_role("button", name=f"Confirm these {len(ids)}").dblclick(delay=40)
        page.keyboard.press("c")
        saved(page)
        assert own(sure_out).index[1:].tolist() == ids
        page.click("nav [href='#copies']")
        page.get_by_role("button", name="All are").first.dblclick(delay=40)
        saved(page)
    assert len(own(sure_out)) == len(ids) + 2


def test_what_is_unticked_is_stored_asked_about_and_obeyed(sure_out, visit, coteach):
    with serving(sure_out, random_share=0) as url:
        page, unticked = visit(url), []
        for view in "sure", "junk":
            page.click(f"nav [href='#{view}']")
            page.locator(f"[href='#{view}'][aria-current]").wait_for()
            unticked.append(card_ids(page)[0])
            page.locator("#cards input").first.uncheck()
        page.click("#confirm")
        saved(page)
        page.click("nav [href='#queue']")
        assert shown_id(page) in unticked and "was ruled out" in page.inner_text("#queue")
    rows, dataset = own(sure_out), cleaned(coteach, sure_out)
    assert rows.chosen_by.tolist()[2:] == ["bulk"] * (len(rows) - 2) != [] and not set(rows.index[2:]) & set(
        dataset.index
    )
    assert dataset.label[unticked].tolist() == rows.given_label[unticked].tolist()
    later = sure_out.parent / "later"
    coteach("audit", sure_out / "config.yaml", "--corrections", sure_out / "corrections.csv", "--out", later)
    issues = pd.read_csv(later / "label_issues.csv", index_col="id").loc[unticked]
    assert issues.alternative_label.iloc[0] != rows.shown.iloc[0] and not issues.is_outlier.any()
    assert cleaned(coteach, later).label[unticked].tolist() == rows.given_label[unticked].tolist()


def test_images_that_are_not_copies_both_stay(out, visit, coteach):
    with serving(out) as url:
        page = visit(url + "#copies")
        assert re.search(r"\d+ × \d+, \d+ kB\s+This file stays", page.locator(".conflict").inner_text())
        page.locator(".conflict").get_by_role("button", name="These are not copies").click()
        saved(page)
    assert set(CONFLICT) < set(cleaned(coteach, out).index)
    later = out.parent / "later"
    coteach("audit", out / "config.yaml", "--corrections", out / "corrections.csv", "--out", later)
    assert pd.read_csv(later / "label_issues.csv", index_col="id").duplicate_of[CONFLICT].isna().all()


def test_on_a_dark_phone_two_copies_get_different_labels_and_both_stay(sure_out, visit, coteach):
    with serving(sure_out) as url:
        page = visit(url, 390, scheme="dark")
        for view in "sure", "queue", "finish", "junk", "copies":
            page.click(f"nav [href='#{view}']")
            page.locator(f"nav [href='#{view}'][aria-current]").wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.locator(".conflict").get_by_role("button", name="All are ant").click()
        page.click("nav [href='#decided']")
        for key in "2", "u", "2":
            page.locator("#about", has_text="The decisions").wait_for()
            page.locator("#cards:not([inert])").get_by_role("button", name="conflict-3").click()
            page.wait_for_function("() => document.querySelector('dialog .stage img').naturalWidth")
            press(page, key)
            if key == "u":
                assert decisions(sure_out).id.tolist() == CONFLICT[1:]
                press(page, "u")
    assert cleaned(coteach, sure_out).label[CONFLICT].tolist() == ["bee", "ant"]


def test_zoom_search_and_back_leave_the_page_as_expected(sure_out, visit):
    with serving(sure_out) as url:
        shown_id(page := visit(url))
        press(page, "/", "b", "Escape", "z")
        middle = page.locator("#queue .stage").evaluate("x => x.scrollLeft")
        press(page, "ArrowRight")
        assert 0 < middle < page.locator("#queue .stage").evaluate("x => x.scrollLeft")
        assert page.input_value("#queue .search input") == ""
        page.click("nav [href='#sure']")
        page.locator("#next:enabled").click()
        ids = card_ids(page)
        page.reload()
        assert card_ids(page) == ids
        page.locator("#cards .picture").first.click()
        page.go_back()
        page.locator("dialog").wait_for(state="hidden")
