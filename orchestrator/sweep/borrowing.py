"""Taking the baseline and stage one from a run that differs only in what comes after them."""

from collections.abc import Callable, Sequence
from typing import Any

from coteach.core.files import write_atomically
from coteach.core.storage import Location
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger
from coteach.runs.steps import STEPS, planned_parts
from coteach.runs.stored_run import open_run

# These also decide which of stage one's weights are kept.
KEEPING = ("stage_two.pair_from_top", "ensemble.max_members")


def borrow_stage_one(
    folder: RunFolder, earlier: Sequence[Location], effort: dict[str, Any], say: Callable[[str], None]
) -> None:
    """Into a run that has not begun to train. If this is cut short, the next driver does it again."""
    # Under a time budget, the borrower's later steps would get more time than the lender's.
    if not earlier or folder.state.effort or effort["time_budget"]:
        return
    for run in (open_run(str(path)) for path in earlier):
        state = run.folder.state
        if _shaping(state.identity | state.effort) == _shaping(folder.state.identity | effort):
            lent = [part.name for part in planned_parts(run.plan, lambda step: step.is_lent)]
            for record in (record for sweep in lent for record in run.trials.get(sweep, [])):
                for name in filter(None, (record.checkpoint, record.val_probabilities)):
                    write_atomically(folder.path / name, (run.folder.path / name).read_bytes())
                Ledger(folder.ledger).save(record)
            folder.state.finished_steps = {k: v for k, v in state.finished_steps.items() if k in lent}
            folder.save_state()
            say(f"The baseline and stage one are those of {run.folder.path}.")
            return


def _shaping(settings: dict[str, Any]) -> dict[str, Any]:
    later = {step.settings for step in STEPS if not step.is_lent}
    return {
        key: value for key, value in settings.items() if key in KEEPING or key.partition(".")[0] not in later
    }
