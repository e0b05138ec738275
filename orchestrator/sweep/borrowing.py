"""Taking the baseline and stage one from a run that differs only in what comes after them."""

from collections.abc import Callable, Sequence
from typing import Any

from coteach.core.files import write_atomically
from coteach.core.storage import Location
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger
from coteach.runs.record import RunRecord
from coteach.runs.steps import BASELINE, OF_STAGE_ONE, TEACHER
from coteach.runs.stored_run import open_run
from orchestrator.config.identity import effort, identity

# These also decide which of stage one's weights are kept.
KEEPING = ("stage_two.pair_from_top", "ensemble.max_members")
LENT_STEPS = (BASELINE, TEACHER, *OF_STAGE_ONE)
LATER_SECTIONS = ("stage_two", "relabel", "ensemble", "audit")


def borrow_stage_one(folder: RunFolder, earlier: Sequence[Location], say: Callable[[str], None]) -> None:
    """Into a run that has not begun to train. If this is cut short, the next driver does it again."""
    # Under a time budget, the borrower's later steps would get more time than the lender's.
    if not earlier or folder.config.exists() or folder.record.settings["time_budget"]:
        return
    for run in (open_run(str(path)) for path in earlier):
        if _up_to_stage_one(run.folder.record) == _up_to_stage_one(folder.record):
            for record in (record for sweep in LENT_STEPS for record in run.trials.get(sweep, [])):
                for name in filter(None, (record.checkpoint, record.val_probabilities)):
                    write_atomically(folder.path / name, (run.folder.path / name).read_bytes())
                Ledger(folder.ledger).save(record)
            finished = run.folder.record.finished_steps
            folder.record.finished_steps = {step: finished[step] for step in LENT_STEPS if step in finished}
            folder.save_record()
            say(f"The baseline and stage one are those of {run.folder.path}.")
            return


def _up_to_stage_one(record: RunRecord) -> dict[str, Any]:
    settings = identity(record) | effort(record.settings)
    return {
        key: x for key, x in settings.items() if key in KEEPING or key.partition(".")[0] not in LATER_SECTIONS
    }
