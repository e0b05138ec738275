"""What the commands share: options, and turning errors into exit statuses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from coteach.core.errors import InputError, RunError, storage_advice
from coteach.core.installation import check_system


def option(help: str, metavar: str, least: int | None = None) -> typer.models.OptionInfo:
    return typer.Option(help=help, metavar=metavar, show_default=False, min=least)


TrackingUri = Annotated[str | None, option("MLflow. Default: SQLite in ~/coteach.", "URI")]
ImageColumn = Annotated[str | None, option("The tables' column of images. Default: a usual name.", "NAME")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextmanager
def exit_statuses(when_stopped: str = "Stopped.", failure: str = "The run failed") -> Iterator[None]:
    from coteach.core.files import FormatError
    from coteach.core.storage import is_storage_fault

    try:
        check_system()
        yield
    except (InputError, FormatError) as error:
        _exit(2, f"Error: {error}")
    except OSError as error:
        if is_storage_fault(error):
            _exit(1, f"{failure}: {storage_advice(error)}")
        if error.filename is None:
            raise
        _exit(2, f"Error: Cannot use {error.filename}: {error.strerror}.")
    except RunError as error:
        _exit(1, f"{failure}: {error}")
    except KeyboardInterrupt:
        _exit(130, when_stopped)


def _exit(status: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)
