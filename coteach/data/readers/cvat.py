"""CVAT's XML for images: a row for each tag of an image or, if more images have shapes, for each shape."""

from collections import Counter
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
    tags = [{tag.get("label") for tag in image.findall("tag")} for image in images]
    # One that every image has, such as `reviewed`, is no class.
    telling = set().union(*tags) - set.intersection(*tags)
    shapes = [[mark for mark in image.findall("*[@label]") if mark.tag != "tag"] for image in images]
    has_tags = sum(bool(own & telling) for own in tags) >= sum(map(bool, shapes))
    records, left_out = list[tuple[int, dict[str, Any]]](), Counter[str]()
    for number, (image, its_shapes) in enumerate(zip(images, shapes, strict=True), 1):
        own = {
            "subset": "" if (subset := image.get("subset")) == "default" else subset,
            "task_id": image.get("task_id"),
        }
        its_tags = [tag for tag in image.findall("tag") if tag.get("label") in (telling or tags[0])]
        left_out["shapes" if has_tags else "tags"] += len(its_shapes if has_tags else its_tags)
        for mark in (its_tags if has_tags else its_shapes) or [ElementTree.Element("tag")]:
            attributes = {x.get("name", ""): x.text for x in mark.findall("attribute")}
            box = {} if has_tags else {"bbox": mark.tag}
            records.append(
                (number, attributes | own | box | {"image": image.get("name"), "label": mark.get("label")})
            )
    reading = {"layout": "CVAT's XML"}
    return table_of_records(
        partial(iter, records),
        file,
        reading=reading,
        unit="image",
        left_out=+left_out,
        has_several_labels=True,
    )
