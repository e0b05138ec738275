"""A JSON document as flat records: an array, a map from images to labels, or a labelling tool's export."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from coteach.core.errors import InputError
from coteach.data.readers.columns import LABEL_COLUMNS

Record = dict[str, Any]


def flat_records(
    document: Any, origin: object, left_out: Counter[str]
) -> tuple[str, list[tuple[int, Record]]]:
    """What it is, and each record with the number of the item that it came from."""
    layout = "a JSON array"
    if isinstance(document, dict):
        layout, document = _unwrapped(document, origin)
    if not (isinstance(document, list) and all(isinstance(item, dict) for item in document)):
        raise InputError(
            f'{origin} must be an array of objects, such as [{{"image": "1.jpg", "label": "cat"}}].'
        )
    items = list(enumerate(document, 1))
    if not any(isinstance(item.get("data"), dict) and "annotations" in item for item in document):
        return layout, items
    try:
        results = (x for task in document for done in task.get("annotations") or () for x in _choices(done))
        answers = {result.get("from_name", "choice") for result in results}
        hidden = {*answers, *LABEL_COLUMNS} if answers else set()
        votes = [(number, vote) for number, task in items for vote in _annotations(task, hidden, left_out)]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{origin} looks like Label Studio's export, but is not one ({error!r}).") from None
    return "Label Studio's JSON", votes


def _unwrapped(document: Record, origin: object) -> tuple[str, Any]:
    columns = list(document.values())
    are_alike = all(isinstance(x, dict) and x.keys() == columns[0].keys() for x in columns)
    if len(columns) > 1 and are_alike and all(map(str.isdigit, columns[0])):  # As pandas writes a table.
        return "JSON by columns", [{k: x[row] for k, x in document.items()} for row in columns[0]]
    if isinstance(document.get("labels"), dict):
        names = dict(enumerate(classes if isinstance(classes := document.get("classes"), list) else ()))
        labels = ((id, x.get("label") if isinstance(x, dict) else x) for id, x in document["labels"].items())
        return "FiftyOne's labels", [
            {"image": id, "label": names.get(x, x) if isinstance(x, int) else x} for id, x in labels
        ]
    if not any(isinstance(value, list | dict) for value in document.values()):
        return "a JSON map from images to labels", [{"image": id, "label": x} for id, x in document.items()]
    arrays = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(arrays) > 1:
        raise InputError(
            f"{origin} holds the arrays {' and '.join(arrays[:5])}. Save the one with the labels alone."
        )
    return (f"the JSON array {arrays[0]!r}", document[arrays[0]]) if arrays else ("", None)


def _choices(annotation: Record) -> list[Record]:
    return [result for result in annotation.get("result") or () if result.get("type") == "choices"]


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
            **{result.get("from_name", "choice"): result["value"] for result in _choices(annotation)},
        }
