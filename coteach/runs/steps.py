"""The names of a run's steps. They are stored: in trials' ids, `run.json`, `summary.json` and MLflow."""

FEATURES, INSPECT, VIEWS = "features", "inspect", "views"
BASELINE, LINEAR, TEACHER = "baseline", "linear", "teacher"
STAGE_ONE, REFIT, FINALISTS = "stage_one", "refit", "finalists"
STAGE_TWO, RELABEL = "stage_two", "relabel"
FINAL, FINAL_REFIT, AUDIT, ENSEMBLE, REGISTER = "final", "final_refit", "audit", "ensemble", "register"

OF_STAGE_ONE = (STAGE_ONE, REFIT, FINALISTS)
"""Its search, and the sweeps that take the best trials further."""
SEARCHES = (STAGE_ONE, STAGE_TWO)
"""The sweeps in which Optuna chooses the settings."""
RESULT_TITLES = {
    BASELINE: "Baseline (cross-entropy)",
    TEACHER: "Teacher",
    STAGE_ONE: "Stage one (best trial)",
    STAGE_TWO: "Stage two (Co-teaching)",
    RELABEL: "Relabel rounds (best trial)",
    FINAL: "Final",
}
"""The rows of a summary's results, in order."""


def round_name(number: int) -> str:
    return f"{RELABEL}_{number}"


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()
