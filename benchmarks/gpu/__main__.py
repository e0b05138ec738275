"""python -m benchmarks.gpu [PART...] [--cifar10n FOLDER] [--photos PATH] [--output FILE] [--rehearse]"""

import platform
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks.gpu.figures import Outcome, Results
from benchmarks.gpu.parts import CONTINUED, PARTS
from benchmarks.gpu.setting import Setting
from benchmarks.gpu.turn import take_turn
from cluster.gpus import why_gpus_fail

# A part that is still unfinished after so many turns is left for another command.
MAX_TURNS = 8


def main(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            help=f"One turn of each of these: {', '.join(PARTS)}. By default, all that have not finished."
        ),
    ] = None,
    cifar10n: Annotated[Path | None, typer.Option(help="Its train, val and test Parquet files.")] = None,
    photos: Annotated[Path | None, typer.Option(help="About a thousand photographs, as for --train.")] = None,
    encoder: Annotated[Path | None, typer.Option(help="DINOv2's folder. Default: random weights.")] = None,
    output: Annotated[Path, typer.Option(help="A later command adds to it.")] = Path("gpu-benchmark.json"),
    folder: Annotated[
        Path | None, typer.Option(help="For runs and logs. Default: beside the output.")
    ] = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Shortened, and on the CPU.")] = False,
) -> None:
    """Measure on a GPU, in turns of under nine minutes. The exit status is 1 if a part failed."""
    if unknown := set(parts or ()) - PARTS.keys():
        raise typer.BadParameter(f"{min(unknown)}. Choose from {', '.join(PARTS)}.")
    if not rehearse and (fault := why_gpus_fail()):
        raise typer.BadParameter(f"There is no GPU to measure ({fault}). --rehearse needs none.")
    results = (
        Results.read(output) if output.exists() else Results(rehearsal=rehearse, machine=_machine(rehearse))
    )
    if results.rehearsal != rehearse:
        raise typer.BadParameter(
            f"{output} would mix a rehearsal with real figures. Choose another --output."
        )
    folder = (folder or output.with_name(f"{output.stem}-work")).absolute() / (
        "rehearsal" if rehearse else "gpu"
    )
    folder.mkdir(parents=True, exist_ok=True)
    setting = Setting(
        folder,
        rehearse,
        cifar10n and cifar10n.absolute(),
        photos and photos.absolute(),
        encoder=encoder and encoder.absolute(),
    )

    names = parts or [
        name for name in PARTS if name not in results.parts or results.parts[name].state != "finished"
    ]
    for name in names:
        for _ in range(1 if parts else MAX_TURNS):
            before = results.parts.get(name)
            earlier = before.seconds if before and name in CONTINUED else 0
            results.parts[name] = outcome = take_turn(name, replace(setting, earlier_seconds=earlier))
            results.save(output)
            _show(name, outcome, folder)
            if outcome.state != "unfinished":
                break
    print(f"The figures are in {output}")
    raise typer.Exit(any(results.parts[name].state == "failed" for name in names))


def _machine(rehearse: bool) -> dict[str, str]:
    device = f"{torch.get_num_threads()} CPU threads" if rehearse else torch.cuda.get_device_name()
    return {
        "device": device,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "ray": metadata.version("ray"),
    }


def _show(name: str, outcome: Outcome, folder: Path) -> None:
    print(f"{name}: {outcome.state} after {outcome.seconds:.0f} s")
    if outcome.error:
        print(f"  {outcome.error} See {folder / name}.log")
    for key, figure in outcome.figures.items():
        value = f"{figure.value:,.3f}" if isinstance(figure.value, float) else figure.value
        verdict = (
            "  (target {} {}: {})".format(*figure.target, "met" if figure.met else "missed")
            if figure.target
            else ""
        )
        print(f"  {key:60}{value}{verdict}")
    print(end="", flush=True)


if __name__ == "__main__":
    typer.run(main)
