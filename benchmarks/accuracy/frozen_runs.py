"""`coteach run --frozen` on ready embeddings, beside `coteach.audit` on that run's own features."""

from benchmarks.accuracy import packed
from benchmarks.accuracy.cases import Workshop
from benchmarks.accuracy.embeddings import Problem, measure_audit


def measure_run(workshop: Workshop, name: str, draw: int, problem: Problem) -> dict[str, float]:
    data = workshop.folder / "data" / f"{name}-{draw}"
    if not (data / "test.parquet").exists():
        packed.write_problem(data, problem)
    run = workshop.run_on(data, name, draw, packed.OPTIONS)
    summary, final = run.summary, run.summary.results["final"]
    train, val, test = (run.split(split) for split in ("train", "val", "test"))
    own = Problem(
        train.gather(), train.labels, val.gather(), val.labels, test.gather(), test.labels, train.labels
    )
    rows = summary.rivals | summary.results
    assert final.val_accuracy is not None and final.test_accuracy is not None
    return {
        **{step: x.test_accuracy for step, x in rows.items() if x.test_accuracy is not None},
        "coteach.audit": measure_audit(own)["accuracy"],
        "val_less_test": final.val_accuracy - final.test_accuracy,
        "estimated_noise": summary.noise_rate,
        **{f"audit_{key}": value for key, value in run.audit().items()},
        "seconds": summary.seconds,
    }
