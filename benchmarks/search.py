"""The test score of the trial that validation chooses, against the compute spent. The teacher is off.

    python -m benchmarks.search cifar100n-5 --data cifar100n [--seeds 5] [--trials 12]

Every search is a real sweep of heads on ready embeddings, with `quick`'s epochs. Compute counts whole trials'
worth of epochs. Random search has no early stopping, and draws from the default ranges, or from those that
ours has narrowed. The paper's recipe is its first one for CIFAR: Nested Dropout, Mixup and cross-entropy.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import optuna
import typer

from benchmarks.accuracy import packed
from benchmarks.accuracy.embeddings import EMBEDDING_CASES, other_rows
from benchmarks.open_run import open_run
from coteach.networks.specs import EnsembleSpec
from coteach.quality.metrics import score
from coteach.runs.ledger import TrialRecord, ranked
from orchestrator.config.schema import EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.steps.baseline import train_baseline
from orchestrator.steps.stage_one import stage_one_plan
from orchestrator.steps.stage_two import sweep_stage_two
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.inference.jobs import classify_images

SHARES = (1 / 12, 1 / 4, 1 / 2, 1)
OTHER_ROWS = "other-rows"


def on_test(run: Run, *records: TrialRecord, turns: bool = False) -> float:
    ensemble = EnsembleSpec(checkpoints=dict.fromkeys(map(run.checkpoint, records), 1), turns=turns)
    test = run.table.of("test")
    predicted_N, _ = run.do(partial(classify_images, ensemble, run.data, test), "scoring")
    return 100 * score(predicted_N, test.labels_N)


def chosen_within(records: Sequence[TrialRecord], epochs: float) -> TrialRecord:
    """The best on validation of the first trials that fit."""
    in_order = sorted(records, key=lambda record: record.number)
    spent = np.cumsum([len(record.epochs) for record in in_order])
    return ranked(in_order[: max(1, int((spent <= epochs).sum()))])[0]


def random_points(suggest: Callable[[optuna.Trial], Params], count: int, seed: int) -> list[Params]:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return [suggest(study.ask()) for _ in range(count)]


def of_points(plan: SweepPlan, step: str, points: Sequence[Params]) -> SweepPlan:
    """A sweep like this one that trains just these settings, and keeps all of their weights."""
    return replace(
        plan,
        step=step,
        trials=len(points),
        keep=len(points),
        starting_points=(),
        suggest=lambda trial: points[trial.number],
    )


def measure(run: Run) -> dict[str, float]:
    baseline, space, seed = train_baseline(run), run.config.stage_one.space, run.config.seed
    ours = replace(plan := stage_one_plan(run, baseline), keep=plan.trials)
    plain = replace(ours, starting_points=(), early_stopping=EarlyStopping(enabled=False))
    plans = {
        "ours": ours,
        "random": of_points(plain, "random", random_points(space.suggest, ours.trials, seed)),
        "random, narrowed": of_points(plain, "narrowed", random_points(ours.suggest, ours.trials, seed)),
        "the paper's recipe": replace(
            plain, step="paper", trials=1, suggest=space.suggest, starting_points=space.starting_points()
        ),
    }
    found = {name: run_sweep(run, plan) for name, plan in plans.items()}
    scores = {
        f"{name}, {share * ours.trials:g} trials": on_test(
            run, chosen_within(records, share * ours.trials * ours.epochs)
        )
        for name, records in found.items()
        for share in (SHARES if len(records) > 1 else SHARES[:1])
    }
    stage_one, stage_two = found["ours"], sweep_stage_two(run, found["ours"], baseline)
    of_one, of_two = (sum(len(record.epochs) for record in records) for records in (stage_one, stage_two))
    return scores | {
        "linear, tuned": on_test(run, next(record for record in baseline if record.is_fitted)),
        "stage one, less as many epochs as stage two took": on_test(
            run, chosen_within(stage_one, of_one - of_two)
        ),
        "its two best, averaged": on_test(run, *stage_one[:2]),
        "stage two": on_test(run, stage_two[0]),
        "epochs of stage one": of_one,
        "epochs of stage two": of_two,
    }


def main(
    case: str,
    data: Annotated[Path, typer.Option(help="As for benchmarks.accuracy.")],
    seeds: int = 5,
    trials: int = 12,
) -> None:
    """Each seed also takes the next of the case's disjoint trusted sets."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    figures = defaultdict[str, list[float]](list)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(seeds):
            draw = 0 if case == OTHER_ROWS else seed % EMBEDDING_CASES[case].draws
            if not (tables := Path(scratch, f"draw-{draw}")).exists():
                rows = other_rows(data) if case == OTHER_ROWS else EMBEDDING_CASES[case].problem(data, draw)
                packed.write_problem(tables, rows)
            settings = {f"data.{name}": str(tables / f"{name}.parquet") for name in ("train", "val", "test")}
            settings |= {
                "preset": "quick",
                "backbone.name": packed.BACKBONE,
                "data.cache": f"{scratch}/cache",
            }
            switches = {
                "backbone.frozen": True,
                "teacher.enabled": False,
                "stage_one.trials": trials,
                "seed": seed,
            }
            with open_run(Path(tempfile.mkdtemp(dir=scratch)), settings | switches) as run:
                for name, value in measure(run).items():
                    figures[name].append(value)
            print(f"Seed {seed}:", *(f"{values[-1]:.1f}" for values in figures.values()), flush=True)
    for name, values in figures.items():
        print(f"{name:52}{np.mean(values):7.1f} ± {np.std(values):.1f}   {np.round(values, 1).tolist()}")


if __name__ == "__main__":
    typer.run(main)
