"""CVAT's XML for images: a row for each tag of an image or, in a file with no tags, for each shape."""

from functools import partial
from typing import Any
from xml.etree import ElementTree

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.data.readers.table import Table, table_of_records


def open_cvat(file: Place) -> Table:
    try:
        root = ElementTree.fromstring(file.read())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not XML that can be read: {error}.") from None
    if root.tag != "annotations" or not (images := root.findall("image")):
        raise InputError(
            f"{file} is not CVAT's export `CVAT for images`, which is the only XML that is read."
        )
    has_tags, records = root.find("image/tag") is not None, list[tuple[int, dict[str, Any]]]()
    for number, image in enumerate(images, 1):
        own = {key: image.get(key) for key in ("subset", "task_id") if key in image.attrib}
        own = {} if own.get("subset") == "default" and len(own) == 1 else own
        for mark in image.findall("tag" if has_tags else "*[@label]") or [ElementTree.Element("tag")]:
            attributes = {x.get("name", ""): x.text for x in mark.findall("attribute")}
            box = {} if has_tags else {"box": mark.tag}
            records.append(
                (number, attributes | own | box | {"image": image.get("name"), "label": mark.get("label")})
            )
    reading = {"layout": "CVAT's XML"}
    return table_of_records(
        partial(iter, records), file, reading=reading, unit="image", has_several_labels=True
    )
