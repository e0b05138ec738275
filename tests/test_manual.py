"""The README's and the manual's commands, examples and links.

Commands run in the pages' order, with training cut to a few steps. Those that need a cluster, a server or
hours are only parsed here: `end_to_end/test_cluster.py`, `test_serving.py` and `papers/` run their like.
"""

import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

from docs.reference import regenerated
from orchestrator import cli
from orchestrator.config.loading import load_config
from orchestrator.grid import parse_axis, plan_grid
from tests.support import REPOSITORY, TINY_RUN, picture, write_files, write_parquet

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = rf"```{language}\n(.*?)```"
    return [block for page in pages for block in re.findall(pattern, page.read_text(), re.S)]


def commands(*start, pages=PAGES):
    lines = "".join(blocks("sh", pages)).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))[: len(start)] == [*start]]


def parse(app, words):
    return typer.main.get_command(app).make_context("manual", list(words)).params


def alone(function):
    app = typer.Typer()
    app.command()(function)
    return app


def test_the_generated_page_is_up_to_date():
    page = (REPOSITORY / "docs/configuration.md").read_text()
    assert page == regenerated(page), "Run: python docs/reference.py docs/configuration.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path


def test_config_files_load(tmp_path):
    for text in blocks("yaml"):
        assert load_config(write_files(tmp_path, {"run.yaml": text}) / "run.yaml").data.train


@pytest.mark.parametrize("words", commands("python", "-m"), ids=" ".join)
def test_a_benchmarks_options_exist(words):
    module = import_module(words[2])
    module = import_module(f"{words[2]}.__main__") if hasattr(module, "__path__") else module
    if words[2] == "benchmarks.cost":  # It hands its options to the pipeline.
        assert parse(alone(cli.run), words[3:])
    elif hasattr(module, "app"):
        assert words[3] in typer.main.get_command(module.app).commands
    else:
        assert parse(alone(module.main), words[3:])


def test_jobs_recipes_and_grids_are_valid():
    for words in commands("ray", "job", "submit"):
        assert parse(alone(cli.run), words[words.index("orchestrator.pipeline") + 1 :])["train"]
    for words in commands("coteach", "run", "--preset"):
        options = parse(alone(cli.run), words[2:])
        assert cli.training._load_config(None, options, options["assignments"]).preset == words[3]
    for words in commands("coteach", "run", pages=[REPOSITORY / "docs/benchmarks.md"]):
        options = parse(alone(cli.run), words[2:])
        assert load_config(overrides=[tuple(x.split("=")) for x in options["assignments"] or ()])
    for words in commands("coteach", "grid"):
        options = parse(alone(cli.grid), words[2:])
        axes = list(map(parse_axis, options["vary"]))
        assert len(plan_grid(None, [("preset", options["preset"] or "quick")], axes, 1)) > 2


@pytest.mark.slow
def test_the_commands_and_the_python_examples_run(coteach, cluster, folders, to_s3, tmp_path, monkeypatch):
    for name, split in {"noisy": "train", "trusted": "val", "test": "test", "photos": "test"}.items():
        shutil.copytree(folders / split, tmp_path / name)
    decisions = "id,label\n=red/wrong-0.png,007"
    reviewed = "other-model.csv", "corrections-1a2b3c4d.csv", "audit/corrections.csv"
    write_files(tmp_path, dict.fromkeys(reviewed, decisions))
    write_files(tmp_path, dict.fromkeys(["one-more.jpg", "picture.png"], picture()))
    visits = (f"{x},{x.parent.name},{n // 2}" for n, x in enumerate(sorted(tmp_path.glob("noisy/*/*"))))
    write_files(tmp_path, {"visits.csv": "\n".join(["image,label,patient", *visits])})
    write_parquet(tmp_path / "bucket/images.parquet", image=[picture()])
    stand_ins = {
        "models:/other-model/3": "models:/pets/1",
        "s3://bucket/images.parquet": to_s3(tmp_path / "bucket", "images.parquet"),
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    pages = [page for page in PAGES if page.name not in ("papers.md", "benchmarks.md")]
    for words in commands("coteach", pages=pages):
        if words[1] in ("grid", "review"):  # The latter would serve for ever.
            assert parse(alone(getattr(cli, words[1])), words[2:])
            continue
        if words[1] == "run":
            words += ["--preset", "smoke", "--name", "pets", *TINY_RUN]
        if words[1] == "distil":
            words += ["--backbone", "small_cnn", "--epochs", "1", "--image-size", "12"]
        first_run = next(
            iter(sorted(Path("coteach/runs").glob("*"), key=lambda run: run.stat().st_ctime)), ""
        )
        words = [stand_ins.get(word, word).replace("RUN_FOLDER", str(first_run)) for word in words]
        coteach(*(word.replace("models:/noisy", "models:/pets") for word in words[1:]))
    assert (tmp_path / "pets.onnx").exists() and len(list(tmp_path.glob("coteach/runs/*/report.html"))) == 4

    import mlflow

    for example in blocks("python", [PAGES[0], REPOSITORY / "docs/audit.md"]):
        try:
            exec(example.replace("models:/noisy", "models:/pets"), {})
        finally:
            mlflow.set_tracking_uri(None)
