"""JSON as a table: lines or an array of objects, a map from images to labels, COCO, or a tool's export."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers import label_studio
from coteach.data.readers.columns import split_columns
from coteach.data.readers.suffixes import JSON, has_suffix
from coteach.data.readers.table import Table, table_of_records
from coteach.data.readers.text import parse_json, read_lines, read_text

Record = dict[str, Any]
COCO, FIFTYONE = "COCO's JSON", "FiftyOne's labels"


def open_json(file: Place, encoding: str) -> Table:
    def of_lines() -> Iterator[tuple[int, Record]]:
        for line, content in enumerate(read_lines(file, encoding), 1):
            if content.strip():
                if not isinstance(record := _parsed(content, f"Line {line} of {file}"), dict):
                    raise InputError(f"Line {line} of {file} is not a JSON object.")
                yield line, record

    start = list(islice((line.strip() for line in read_lines(file, encoding) if line.strip()), 2))
    is_lines = len(start) == 2 and all(line[0] + line[-1] == "{}" for line in start)
    if not start or is_lines or not (has_suffix(file.name, JSON) or start[0].startswith("[")):
        return table_of_records(of_lines, file, reading={"layout": "JSON Lines", "encoding": encoding})
    layout, document = "a JSON array", _parsed(read_text(file, encoding), str(file))
    answers, left_out = list[str](), Counter[str]()
    try:
        if isinstance(document, dict):
            categories = document.get("categories")
            if (
                "images" in document
                and isinstance(categories, list)
                and all(isinstance(x, dict) for x in categories)
            ):
                layout = COCO
                document = list(_coco(document, file, left_out))
            else:
                layout, document = _unwrapped(document, file)
        if not (isinstance(document, list) and all(isinstance(item, dict) for item in document)):
            raise InputError(
                f'{file} must be an array of objects, such as [{{"image": "1.jpg", "label": "cat"}}].'
            )
        records = list(enumerate(document, 1))
        if label_studio.is_export(document):
            layout = "Label Studio's export"
            (records, answers), layout = label_studio.flattened(document, left_out), "Label Studio's JSON"
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{file} looks like {layout}, but is not one ({error!r}).") from None
    return table_of_records(
        partial(iter, records),
        file,
        reading={"layout": layout, "encoding": encoding},
        unit="record",
        left_out=left_out,
        answers=answers,
        has_several_labels=layout in (COCO, FIFTYONE),
    )


def _parsed(text: str, where: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise InputError(f"{where} is not JSON that can be read: {error}") from None


def _coco(document: Record, file: Place, left_out: Counter[str]) -> Iterator[Record]:
    """A record for each annotation, with its image's fields, such as a camera trap's `location`."""
    repeats = Counter(category["name"] for category in document["categories"])
    names = {
        str(x["id"]): x["name"] if repeats[x["name"]] == 1 else f"{x['name']} ({x['id']})"
        for x in document["categories"]
    }
    by_image = defaultdict[str, list[Record]](list)
    for annotation in document.get("annotations") or ():
        if str(annotation["category_id"]) not in names:
            raise InputError(
                f"{file} has the category_id {annotation['category_id']}, which is none of its categories."
            )
        by_image[str(annotation["image_id"])].append(annotation)
    for id in by_image.keys() - {str(image["id"]) for image in document["images"]}:
        left_out["annotations of images that it does not list"] += len(by_image[id])
    for image in document["images"]:
        fields = {
            key: value for key, value in image.items() if key not in ("id", "file_name", "path", "image")
        }
        for annotation in by_image.get(str(image["id"])) or [{}]:
            box = {"bbox": True} if annotation.get("bbox") else {}
            label = names[str(annotation["category_id"])] if annotation else None
            split = {key: annotation[key] for key in split_columns(list(annotation))}
            yield split | fields | box | {"image": image["file_name"], "label": label}


def _fiftyone(document: Record, file: object) -> Iterator[Record]:
    """A label is a class or its number, an object that holds one, or a list of those."""
    names = dict(enumerate(classes if isinstance(classes := document.get("classes"), list) else ()))
    for id, labels in document["labels"].items():
        for each in (labels if isinstance(labels, list) else [labels]) or [None]:
            box = {"bbox": True} if isinstance(each, dict) and "bounding_box" in each else {}
            label = each.get("label") if isinstance(each, dict) else each
            if re.fullmatch(r"\d+(\.0)?", str(label)) and names and label not in names.values():
                label = int(float(str(label)))
            if names and isinstance(label, int) and not -1 <= label < len(names):
                raise InputError(
                    f"{file} has the label {label}, but names only {len(names)} classes, counted from 0."
                )
            yield box | {"image": id, "label": names.get(label, label) if isinstance(label, int) else label}


def _unwrapped(document: Record, origin: object) -> tuple[str, Any]:
    columns = list(document.values())
    are_alike = all(isinstance(x, dict) and x.keys() == columns[0].keys() for x in columns)
    if len(columns) > 1 and are_alike and all(map(str.isdigit, columns[0])):  # As pandas writes a table.
        return "JSON by columns", [{k: x[row] for k, x in document.items()} for row in columns[0]]
    if isinstance(document.get("labels"), dict):
        return FIFTYONE, list(_fiftyone(document, origin))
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
