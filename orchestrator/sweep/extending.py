"""Giving a finished search more trials, and redoing only the sweeps that rest on the new ones.

Each extension is a new generation of the run, and each trial knows its own. A sweep is outdated if one of
the trials that it rests on is of a later generation than its own trials.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from coteach.core.files import write_atomically
from coteach.core.storage import Location, remove_folder
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger, TrialRecord
from coteach.runs.record import RunRecord
from coteach.runs.steps import ENSEMBLE, FINAL, REGISTER, SEARCHES, title
from coteach.runs.summary import RegisteredModel, Summary
from orchestrator.config.schema import Config


def searches_to_extend(record: RunRecord, config: Config) -> list[str]:
    """The finished ones for which the command itself asks for more trials. A higher default does not."""
    return [
        step
        for step in SEARCHES
        if step in record.finished_steps
        and config.command.may_extend
        and f"{step}.trials" in (config.command.given_keys or ())
        and getattr(config, step).trials > record.settings.get(f"{step}.trials", 0)
    ]


def extend(folder: RunFolder, steps: Sequence[str], settings: dict[str, object]) -> None:
    """Makes the run an unfinished one again. If this is cut short, the next driver does it again."""
    record = folder.record
    if folder.summary.exists():
        write_atomically(_summary_of(folder, record.generation), folder.summary.read_bytes())
        folder.summary.unlink()
    for step in *steps, ENSEMBLE, REGISTER:
        _reopen(record, step)
    record.generation, record.settings = record.generation + 1, settings
    folder.save_record()


def discard_if_outdated(
    folder: RunFolder, steps: Sequence[str], inputs: Iterable[TrialRecord], say: Callable[[str], None]
) -> None:
    """The first of these sweeps rests on `inputs` and on its trials' parents. The others rest on it."""
    ledger = Ledger(folder.ledger)
    if not (folder.record.generation and (own := ledger.trials(steps[0]))):
        return
    parents = {parent for record in own for parent in record.parents}
    of_their_steps = chain.from_iterable(map(ledger.trials, {id.rpartition("-")[0] for id in parents}))
    found = [record for record in of_their_steps if record.id in parents]
    newest = max((record.generation for record in [*inputs, *found]), default=0)
    if len(found) == len(parents) and newest <= min(record.generation for record in own):
        return
    say(f"{title(steps[0])} is done again, as the further trials have changed what it starts from.")
    for step in reversed(steps):
        discard(folder, step)


def discard(folder: RunFolder, step: str) -> None:
    """Its records are kept apart, and its weights deleted."""
    ledger = Ledger(folder.ledger)
    _reopen(folder.record, step)
    folder.save_record()
    for record in reversed(ledger.trials(step)):
        record.save(folder.superseded / f"{record.id}.{record.generation}.json")
        ledger.remove(record)
        remove_folder(folder.trials / record.id)


def version_that_stays(
    folder: RunFolder, chosen: Sequence[TrialRecord], refitted: Sequence[TrialRecord]
) -> RegisteredModel | None:
    """The one that the run registered before, if the further trials have not changed the final model."""
    for generation in reversed(range(folder.record.generation)):
        if (file := _summary_of(folder, generation)).exists():
            summary = Summary.read(file)
            is_same = summary.results[FINAL].trials == [record.id for record in chosen]
            if not is_same or any(record.generation > generation for record in [*chosen, *refitted]):
                return None
            reason = "The further trials did not change the final model, so there is no new version."
            return summary.model.model_copy(update={"champion": False, "champion_reason": reason})
    return None


def _reopen(record: RunRecord, step: str) -> None:
    record.finished_steps.pop(step, None)
    record.notes.pop(step, None)
    record.reopened = [name for name in record.reopened if name != step]


def _summary_of(folder: RunFolder, generation: int) -> Location:
    return folder.superseded / f"summary.{generation}.json"
