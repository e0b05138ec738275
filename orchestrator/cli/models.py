"""The commands that use registered models."""

import json
from typing import Annotated

import typer

from cluster.address import has_cluster
from orchestrator.cli.common import ImageColumn, Json, TrackingUri, exit_statuses, option

ModelUri = Annotated[
    str, typer.Argument(help="models:/NAME@champion, models:/NAME/VERSION, or a model's folder.")
]


def predict(
    context: typer.Context,
    model_uri: ModelUri,
    paths: Annotated[
        list[str], typer.Argument(help="Image files, folders, manifests or Parquet. Also in a cloud.")
    ],
    output: Annotated[str | None, option("Default: CSV on stdout.", "FILE.csv|.parquet")] = None,
    tracking_uri: TrackingUri = None,
    top_k: Annotated[int, option("How many classes to give for each image. Default: 1.", "K", least=1)] = 1,
    batch_size: Annotated[int | None, option("Default: by the image size.", "N", least=1)] = None,
    device: Annotated[
        str | None, option("cpu, cuda or cuda:1. Default: a GPU if there is one.", "NAME")
    ] = None,
    image_column: ImageColumn = None,
    image_root: Annotated[
        str | None, option("Where tables' paths start. Default: beside them.", "DIR")
    ] = None,
    outliers: Annotated[
        bool | None,
        typer.Option(
            "--outliers/--no-outliers",
            help="The columns that mark images unlike any class. Default: if the model can tell.",
            show_default=False,
        ),
    ] = None,
    precision: Annotated[
        float | None,
        option("Add the column abstain. The other answers are right so often, as in 0.98.", "SHARE"),
    ] = None,
) -> None:
    """Label images, on a Ray cluster if there is one. One that cannot be read gets a row that says why."""
    with exit_statuses(failure="Prediction failed"):
        from coteach.serving.predicting import write_predictions

        if has_cluster():
            from orchestrator.predicting import predicting_on_ray

            write_predictions(**context.params, predictor=predicting_on_ray)
        else:
            write_predictions(**context.params)


def distil(
    context: typer.Context,
    model_uri: ModelUri,
    train: Annotated[str, option("Images, with or without labels, or a dataset's root.", "PATH")],
    unlabelled: Annotated[list[str] | None, option("Further images. Repeatable.", "PATH")] = None,
    val: Annotated[str | None, option("Trusted images, to score and calibrate it.", "PATH")] = None,
    test: Annotated[str | None, option("Trusted images, to compare it with the model.", "PATH")] = None,
    name: Annotated[str | None, option("Default: the model's, with -small.", "TEXT")] = None,
    backbone: Annotated[str | None, option("Default: the first four stages of MobileNetV3.", "NAME")] = None,
    image_size: Annotated[int | None, option("Default: 96, or 160 for larger images.", "N", least=4)] = None,
    epochs: Annotated[int, option("Default: 30.", "N", least=1)] = 30,
    tracking_uri: TrackingUri = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Such as data.label_column. Repeatable."),
    ] = None,
) -> None:
    """Register a small, fast network that has learnt a model's answers."""
    with exit_statuses(failure="Distilling failed"):
        from coteach.core.terminal import Terminal
        from orchestrator.distilling.flow import Request, distil_model

        distil_model(Request(**context.params), Terminal())


def models(
    name: Annotated[str | None, typer.Argument(help="Default: every model.", show_default=False)] = None,
    tracking_uri: TrackingUri = None,
    json_output: Json = False,
) -> None:
    """List registered versions, with their aliases, scores, data and runs, and each change of champion."""
    with exit_statuses():
        from coteach.core.mlflow_uris import store_uri
        from coteach.core.terminal import Terminal
        from orchestrator.tracking.catalogue import list_versions, show_versions

        versions, histories = list_versions(store_uri(tracking_uri), name)
    if json_output:
        print(json.dumps([version.model_dump(mode="json") for version in versions], indent=1))
    else:
        show_versions(versions, histories, Terminal())


def promote(
    name: Annotated[str, typer.Argument(help="The registered model.")],
    version: Annotated[str, typer.Argument(help="Its number, or an alias such as latest-run.")],
    alias: Annotated[str, option("Default: champion.", "NAME")] = "champion",
    reason: Annotated[str, option("For the history that `coteach models` shows.", "TEXT")] = "",
    tracking_uri: TrackingUri = None,
) -> None:
    """Move an alias to a version. That is also how to roll back."""
    with exit_statuses():
        from coteach.core.mlflow_uris import store_uri
        from orchestrator.tracking import catalogue

        print(catalogue.promote(store_uri(tracking_uri), name, version, alias, reason))


def export(
    model_uri: ModelUri,
    output: Annotated[str, option("Where to write it.", "FILE.onnx")],
    tracking_uri: TrackingUri = None,
    outliers: Annotated[bool, typer.Option("--outliers", help="Add the output outlier_score.")] = False,
) -> None:
    """Write a model as ONNX, and check it against PyTorch."""
    with exit_statuses(failure="The export failed"):
        from coteach.serving.exporting import export_onnx

        difference = export_onnx(model_uri, output, tracking_uri, outliers)
    print(f"Wrote {output}. In onnxruntime, its probabilities are within {difference:.1g} of PyTorch's.")
