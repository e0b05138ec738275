"""Saying that a run mirrors its images, and noticing where that harms."""

from coteach.audit.workspace import Workspace
from coteach.data.prepared import PreparedData
from coteach.data.thumbnails import thumbnails
from coteach.quality.copies import SKETCH_SIDE
from coteach.quality.mirroring import IMAGES_TO_TELL_BY, mirroring_harms
from coteach.quality.sampling import stratified_rows
from orchestrator.config.schema import Config

MIRRORS = "Training mirrors half of the images. If left and right matter, --set augmentation.flip=false."
MIRRORING_HARMS = (
    "Mirroring seems to turn some of these classes into others, and training mirrors half of the images. "
    "Use --set augmentation.flip=false."
)


def trains_on_mirror_images(config: Config) -> bool:
    return config.augmentation.flip and not config.backbone.frozen


def left_and_right_matter(data: PreparedData) -> bool:
    train = data.split("train")
    rows = stratified_rows(train.labels, IMAGES_TO_TELL_BY)
    return mirroring_harms(thumbnails(train, rows, SKETCH_SIDE), train.labels[rows], data.manifest.classes)


def check_mirroring(run: Workspace) -> None:
    if not trains_on_mirror_images(run.config):
        return
    if left_and_right_matter(run.data):
        run.folder.state.notes["mirroring"] = MIRRORING_HARMS
        run.terminal.warn(MIRRORING_HARMS)
    else:
        run.terminal.say(MIRRORS)
