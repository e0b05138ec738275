"""The views step: the given labels choose which features the teacher gets."""

from dataclasses import replace
from functools import partial

from coteach.auditing.embeddings import PIXEL_FEATURES_SIDE, open_view
from coteach.auditing.features import compute_features
from coteach.auditing.teacher import choose_views_of, computing
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Allocation
from coteach.data.image_table import ImageTable
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.specs import MAIN_ENCODER, EncoderSpec
from coteach.quality.blending import View
from coteach.quality.statements import views_statement
from coteach.quality.views import ViewChoice
from coteach.runs.step_results import load_views, save_views
from coteach.runs.steps import VIEWS


def choose_teachers_views(work: Workspace) -> None:
    """Only the train split's labels choose, so that the trusted ones can still score the teacher."""
    if not work.config.chooses_views:
        return
    if work.folder.record.view_averages_turns:
        _average_turns(work)
    with work.step(VIEWS):
        if not work.folder.views.exists():
            save_views(_choice(work), work.folder.views)
        _adopt(work, load_views(work.folder.views))


def try_averaging_turns(work: Workspace) -> None:
    """The second encoder sees four quarter turns of each image, if that predicts the labels better.

    The main encoder is far too slow for this.
    """
    assert work.views
    unturned = work.encoders
    _average_turns(work)
    if (choice := _choice(work)).log_likelihood <= work.views.log_likelihood:
        work.encoders = unturned
        return
    work.folder.views.unlink()  # After a kill, the views are chosen again to suit the record.
    work.folder.record.view_averages_turns = True
    work.folder.save_record()
    save_views(choice, work.folder.views)
    _adopt(work, choice)


def _average_turns(work: Workspace) -> None:
    second = work.second_view
    work.encoders = [replace(x, averages_turns=True) if x is second else x for x in work.encoders]
    compute_features(work)


def _choice(work: Workspace) -> ViewChoice:
    widths = {input: spec.widths for input, spec in view_encoders(work).items()}
    job = partial(_choose, work.data, widths, work.table.of("train"))
    return work.do(job, "choosing the teacher's features", on_cpus=True)


def _adopt(work: Workspace, choice: ViewChoice) -> None:
    work.views, titles = choice, _titles(work)
    work.folder.record.notes[VIEWS] = views_statement(choice.renamed(titles), titles[MAIN_ENCODER])


def view_encoders(work: Workspace) -> dict[str, EncoderSpec]:
    """By the name of each view's input. The first is the main encoder's usual features."""
    usual, side = work.encoder.spec(work.manifest, frozen=True), work.manifest.stored_size
    pixels = EncoderSpec(
        backbone=PIXELS,
        crop_size=side,
        input_size=min(side, PIXEL_FEATURES_SIDE),
        mean=(0, 0, 0),
        std=(1, 1, 1),
    )
    specs = usual, *(x.embedding_spec(work.manifest) for x in work.encoders if x.is_view), pixels
    return {spec.input: spec for spec in specs}


def _titles(work: Workspace) -> dict[str, str]:
    def title(spec: EncoderSpec) -> str:
        layers = "several layers" if spec.layers else "the last layer"
        return f"{layers} of {spec.backbone}{' over four turns' * spec.averages_turns}"

    return {input: title(spec) for input, spec in view_encoders(work).items()} | {PIXELS: "the pixels"}


def view_weights(work: Workspace) -> dict[str, float]:
    """For a summary."""
    return work.views.renamed(_titles(work)).weights if work.views else {}


def _choose(
    data: RunData, widths: dict[str, list[int]], images: ImageTable, allocation: Allocation
) -> ViewChoice:
    views = {input: View(open_view(data, images, input), parts) for input, parts in widths.items()}
    with computing(allocation):
        return choose_views_of(images, views)
