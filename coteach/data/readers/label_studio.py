"""Label Studio's full JSON export, as the records of its flat ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from coteach.data.readers.columns import LABEL_COLUMNS

Record = dict[str, Any]
KINDS_OF_CLASSES = ("choices", "taxonomy")


def is_export(tasks: Sequence[Record]) -> bool:
    return any(isinstance(task.get("data"), dict) and "annotations" in task for task in tasks)


def flattened(tasks: Sequence[Record], left_out: Counter[str]) -> tuple[list[tuple[int, Record]], list[str]]:
    """A record for each annotation, with its task's number, and the names of the answers that are classes."""
    results = [
        x for task in tasks for done in task.get("annotations") or () for x in done.get("result") or ()
    ]
    answers = list(dict.fromkeys(_name_of(x) for x in results if x.get("type") in KINDS_OF_CLASSES))
    left_out.update(
        f"answers of the type {x.get('type')}" for x in results if x.get("type") not in KINDS_OF_CLASSES
    )
    hidden = {*answers, *LABEL_COLUMNS} if answers else set()
    return [
        (number, x) for number, task in enumerate(tasks, 1) for x in _annotations(task, hidden, left_out)
    ], answers


def _annotations(task: Record, hidden: set[str], left_out: Counter[str]) -> Iterator[Record]:
    """As in Label Studio's own flat exports. A task that nobody has labelled still names an image.

    Imported data with one of the `hidden` names becomes data.NAME, so that it passes for no annotation.
    """
    annotations = [x for x in task.get("annotations") or () if not x.get("was_cancelled")]
    if cancelled := len(task.get("annotations") or ()) - len(annotations):
        left_out["annotations that were cancelled"] += cancelled
    for annotation in annotations or [{}]:
        who = annotation.get("completed_by")
        yield {
            **{
                f"data.{key}" if key.lower() in hidden or key in hidden else key: x
                for key, x in task["data"].items()
            },
            "annotation_id": annotation.get("id"),
            "annotator": who.get("email") or who.get("id") if isinstance(who, dict) else who,
            **_answers(annotation),
        }


def _name_of(result: Record) -> str:
    return str(result.get("from_name") or "choice")


def _answers(annotation: Record) -> dict[str, list[Any]]:
    """Each region of an image may have its own."""
    answers = defaultdict[str, list[Any]](list)
    for result in annotation.get("result") or ():
        if (kind := result.get("type")) in KINDS_OF_CLASSES:
            own, value = answers[_name_of(result)], {kind: result["value"][kind]}
            own += [value] * (value not in own)
    return answers
