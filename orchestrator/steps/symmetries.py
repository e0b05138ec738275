"""Finding out whether mirroring and turning keep an image's class, before networks train on such images."""

from functools import partial

from coteach.data.settings import ANY_TURN
from coteach.quality.mirroring import names_left_and_right
from coteach.quality.sampling import stratified_rows
from orchestrator.earlier_run import EarlierRun
from orchestrator.execution.run import Run
from trainables.inference.jobs import try_symmetries

IMAGES_TO_TELL_BY = 800


def find_symmetries(run: Run, earlier: EarlierRun | None = None) -> None:
    """Stage one's trials get the result as parameters, and later ones inherit it.

    A warm start adds no turns: its networks never learnt them, and its user may have forbidden them.
    """
    record, given = run.folder.record, run.config.command.chosen_keys
    if not (run.config.augmentation.follow_data and run.has_features) or "symmetries" in record.notes:
        return
    # The teacher's second encoder is far quicker than the main one.
    encoder = next((x for x in run.encoders[1:] if x.is_view), run.encoder).embedding_spec(run.manifest)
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
    record.notes["symmetries"] = (
        f"Mirroring an image {_effect(mirrors)}, and turning it on its side {_effect(turns)}. "
        "Unless you chose otherwise, training uses only the changes that keep the class."
    )
    run.folder.save_record()
    run.terminal.say(record.notes["symmetries"])


def _effect(keeps: bool | None) -> str:
    if keeps is None:
        return "may change its class"
    return "keeps its class" if keeps else "hides or changes its class"
