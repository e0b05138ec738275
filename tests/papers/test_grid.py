import json
import statistics
from pathlib import Path

import pytest

from coteach.core.errors import InputError
from coteach.runs.stored_run import open_run
from orchestrator.grid import parse_axis, plan_grid
from tests.support import TINY_RUN


@pytest.mark.slow
def test_a_grid_gives_the_means_of_its_runs_which_share_stage_one(coteach, cluster, folders, tmp_path):
    command = ["grid", "--train", folders, "--preset", "smoke", *TINY_RUN, "--out", tmp_path, "--seeds", 2]
    command += ["--vary", "stage_two.space.forget_rate=0.1,0.3"]
    assert "k*" in coteach(*command).stdout
    again = coteach(*command, "--json")
    assert again.stderr.count("already finished") == 4
    low, high = json.loads(again.stdout)

    assert (low["settings"], low["score"]) == ({"stage_two.space.forget_rate": "0.1"}, "test_accuracy")
    summaries = [json.loads(Path(run, "summary.json").read_text()) for run in high["runs"]]
    scores = [summary["results"]["stage_two"]["test_accuracy"] for summary in summaries]
    spread = {"mean": statistics.mean(scores), "deviation": statistics.stdev(scores), "values": scores}
    assert high["results"]["stage_two"] == spread
    assert summaries[0]["model"]["name"] == "colours-grid"

    (first, other_seed), (borrower, _) = (
        [open_run(run).trials for run in cell["runs"]] for cell in (low, high)
    )
    assert borrower["stage_one"] == first["stage_one"] != other_seed["stage_one"]
    assert [trials["stage_two"][0].params["forget_rate"] for trials in (first, borrower)] == [0.1, 0.3]


@pytest.mark.parametrize(("overrides", "name"), [([], "pets-grid"), ([("name", "mine")], "mine")])
def test_a_grid_from_a_runs_config_leaves_that_runs_model_alone(tmp_path, overrides, name):
    (tmp_path / "config.yaml").write_text("{name: pets, preset: smoke}")
    plan = plan_grid(tmp_path / "config.yaml", overrides, [parse_axis("audit.folds=0,2")], 2)
    assert [(config.name, config.seed) for _, configs in plan for config in configs] == [
        (name, 0),
        (name, 1),
    ] * 2


@pytest.mark.parametrize(
    ("text", "values"),
    [("a.b=1, 2", ["1", "2"]), ("a.b=[1,2]", ["1", "2"]), ("a.b=[1,2],[3]", [["1", "2"], ["3"]])],
)
def test_values_are_separated_by_commas(text, values):
    assert parse_axis(text) == ("a.b", values)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["seed=1,2"], "cannot be varied"),
        (["speed.capture=true,false"], "the same run"),
        (["metric"], "needs dotted.key"),
        (["audit.folds=2,2"], "must differ"),
        (["audit.folds=2", "audit.folds=3"], "one --vary"),
        (["audit.fold=2,3"], "audit.fold"),
        (["audit.folds=2,1"], "at least 2"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(texts, message):
    with pytest.raises(InputError, match=message):
        plan_grid(None, [("preset", "smoke")], list(map(parse_axis, texts)), 1)
