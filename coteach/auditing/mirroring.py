"""Saying that a run mirrors its images, and noticing where that harms."""

from coteach.auditing.settings import AuditSettings
from coteach.auditing.workspace import Workspace
from coteach.data.prepared import PreparedData
from coteach.data.thumbnails import thumbnails
from coteach.quality.copies import SKETCH_SIDE
from coteach.quality.mirroring import IMAGES_TO_TELL_BY, mirroring_harms
from coteach.quality.sampling import stratified_rows

MIRRORS = "Training mirrors half of the images. If left and right matter, --set augmentation.flip=false."
MIRRORING_HARMS = (
    "Mirroring seems to turn some of these classes into others, and training mirrors half of the images. "
    "Use --set augmentation.flip=false."
)


def trains_on_mirror_images(config: AuditSettings) -> bool:
    return config.augmentation.flip and not config.backbone.frozen


def left_and_right_matter(data: PreparedData) -> bool:
    train = data.split("train")
    rows = stratified_rows(train.labels, IMAGES_TO_TELL_BY)
    return mirroring_harms(thumbnails(train, rows, SKETCH_SIDE), train.labels[rows], data.manifest.classes)


def check_mirroring(work: Workspace) -> None:
    if not trains_on_mirror_images(work.config):
        return
    if left_and_right_matter(work.prepared):
        work.folder.record.notes["mirroring"] = MIRRORING_HARMS
        work.terminal.warn(MIRRORING_HARMS)
    else:
        work.terminal.say(MIRRORS)
