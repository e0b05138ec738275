"""Finding out whether mirroring and turning keep an image's class, before networks train on such images."""

import time
from dataclasses import replace
from functools import partial

from coteach.auditing.views import try_averaging_turns
from coteach.data.settings import ANY_TURN
from coteach.quality.mirroring import names_left_and_right
from coteach.quality.sampling import stratified_rows
from orchestrator.earlier_run import EarlierRun
from orchestrator.execution.run import Run
from orchestrator.steps.forecast import seconds_of_features
from trainables.inference.jobs import try_symmetries

IMAGES_TO_TELL_BY = 800
TIME_SHARE_FOR_TURNS = 0.15


def find_symmetries(run: Run, earlier: EarlierRun | None = None) -> None:
    """Stage one's trials get the result as parameters, and later ones inherit it.

    A warm start adds no turns: its networks never learnt them, and its user may have forbidden them.
    """
    record, given = run.folder.record, run.config.command.chosen_keys
    if not run.has_symmetries_to_find:
        return
    # The teacher's second encoder is far quicker than the main one.
    encoder = (run.second_view or run.encoder).embedding_spec(run.manifest)
    train = run.table.of("train")
    sample = train.take(stratified_rows(train.labels_N, IMAGES_TO_TELL_BY))
    mirrors, turns = run.do(
        partial(try_symmetries, encoder, run.data, sample), "trying mirror images and turns"
    )
    mirrors = False if names_left_and_right(train.classes) else mirrors
    found: dict[str, bool | float] = {"augmentation.flip": bool(mirrors) and run.config.augmentation.flip}
    if turns and (earlier is None or "augmentation.turn" in earlier.stored.folder.record.symmetries):
        found["augmentation.turn"] = ANY_TURN
    record.symmetries = {key: value for key, value in found.items() if key not in given}
    turn = record.symmetries.get("augmentation.turn", run.config.augmentation.turn)
    if turns and turn == ANY_TURN and _may_gain_by_turns(run):
        try_averaging_turns(run)
    record.notes["symmetries"] = (
        f"Mirroring an image {_effect(mirrors)}, and turning it on its side {_effect(turns)}. "
        "Unless you chose otherwise, training uses only the changes that keep the class."
    )
    run.folder.save_record()
    run.terminal.say(record.notes["symmetries"])


def _may_gain_by_turns(run: Run) -> bool:
    """Whether the teacher uses its second encoder, and there is time for that to see every image again."""
    second = run.second_view
    if not (second and run.views) or second.averages_turns:
        return False
    if second.embedding_spec(run.manifest).input not in run.views.weights:
        return False
    if not run.config.time_budget:
        return True
    seconds = seconds_of_features(run, [replace(second, averages_turns=True)])
    return time.monotonic() + seconds <= run.budget.deadline(TIME_SHARE_FOR_TURNS)


def _effect(keeps: bool | None) -> str:
    if keeps is None:
        return "may change its class"
    return "keeps its class" if keeps else "hides or changes its class"
