"""Getting prepared data to where every node can reach it."""

from pathlib import Path

from coteach.audit.workspace import Workspace
from coteach.core.storage import Location, S3Path
from coteach.data.cache import is_complete, publish


def distribute_images(run: Workspace) -> None:
    distribute(run, run.data.folder, run.images)


def distribute(run: Workspace, folder: Path, entry: Location) -> None:
    """With a run on S3, upload a folder of the driver's cache, once. On a disk it is there already."""
    if isinstance(entry, S3Path) and not is_complete(entry):
        run.terminal.say(f"Uploading the prepared data to {entry}")
        with run.terminal.progress("Uploading", None):
            publish(folder, entry)
