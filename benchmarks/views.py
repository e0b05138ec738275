"""python -m benchmarks.views AUDIT_FOLDER...

The teacher's test accuracy on the views that an audit chose, beside two fixed choices. Each audit needs
`--test`, and its features in the cache.
"""

from typing import Annotated

import numpy as np
import typer

from coteach.auditing.embeddings import open_view
from coteach.auditing.teacher import audit_labels
from coteach.auditing.views import view_encoders
from coteach.auditing.workspace import Workspace
from coteach.core.terminal import Terminal
from coteach.data.image_table import AUDITED
from coteach.data.run_data import PIXELS
from coteach.quality.blending import View
from coteach.quality.views import evenly_blended
from coteach.review.opening import open_review
from coteach.runs.stored_run import finished_folder
from orchestrator.reviewing import stored_config


def measure(work: Workspace) -> dict[str, float]:
    audited, test = work.table.rows_of(*AUDITED), work.table.rows_of("test")
    specs = view_encoders(work)
    embeddings = {input: open_view(work.data, work.table, input) for input in specs}
    last, *of_layers = (input for input in specs if input != PIXELS)
    blend = work.views.blend if work.views else None
    choices = {
        "last layer": embeddings[last],
        "all layers": evenly_blended({x: View(embeddings[x], specs[x].widths) for x in of_layers or [last]}),
        "chosen": blend.of(embeddings) if blend else embeddings[last],
    }
    accuracies = {}
    for name, features in choices.items():
        assert features is not None
        classifier = audit_labels(work.table.take(audited), features[audited]).classifier
        accuracies[name] = float(np.mean(classifier.predict(features[test]) == work.table.labels_N[test]))
    return accuracies


def main(audits: Annotated[list[str], typer.Argument(help="Folders of finished audits.")]) -> None:
    for out in audits:
        folder = finished_folder(out)
        with open_review(folder, stored_config(folder), Terminal(quiet=True)) as review:
            print(out, *(f" {name} {x:.1%}" for name, x in measure(review.session.work).items()), flush=True)


if __name__ == "__main__":
    typer.run(main)
