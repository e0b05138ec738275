"""`coteach review`, `coteach clean` and `coteach tasks`."""

import mmap
import tempfile
import threading
import webbrowser
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from coteach.core.errors import InputError
from coteach.core.files import write_atomically
from coteach.core.output import output_file
from coteach.core.storage import Location, on_disk
from coteach.core.terminal import Terminal
from coteach.review import cleaning, label_studio
from coteach.review.opening import OpenReview, open_review
from coteach.review.progress import progress_of
from coteach.review.refitting import fit
from coteach.review.server import server_for
from coteach.runs.folder import RunFolder
from coteach.runs.lease import claiming, live_holder
from coteach.runs.stored_run import finished_folder
from orchestrator.config.loading import load_config
from orchestrator.config.schema import Config


def serve_review(
    out: str, port: int, opens_a_browser: bool, random_share: float | None, terminal: Terminal
) -> None:
    """Until it is interrupted."""
    folder = finished_folder(out)
    with ExitStack() as stack:
        try:
            claim = stack.enter_context(claiming(folder.targets / "review", terminal.say))
        except InputError:
            holder = live_holder(folder.targets / "review")
            raise InputError(
                f"{folder.path} is being reviewed already, by {holder}. Open its page: several people can."
            ) from None
        server = stack.enter_context(server_for(str(folder.path), port))
        review = stack.enter_context(open_review(folder, stored_config(folder), terminal, random_share))
        server.attach(review, terminal, claim.check)
        terminal.say(f"Every decision is saved in {folder.decisions}. Ctrl-C ends the review.")
        terminal.say(f"Review at {server.url}", style="bold")
        if opens_a_browser:
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
        if review.session.choices:
            terminal.say("".join(f"\n{value} {meaning}." for value, meaning in progress_of(review).figures))
            terminal.say(f"To train with the decisions:\n  {review.command('run')}")
            terminal.say(f"To write the cleaned dataset:\n  {review.cleaning_command}")


def write_cleaned(out: str, output: str, suggestions: cleaning.Suggestions, terminal: Terminal) -> None:
    with _up_to_date(out, output, terminal, ".csv", ".parquet") as (review, file):
        if file.name.lower().endswith(".csv"):
            write_atomically(file, cleaning.cleaned_csv(review, suggestions))
        else:
            with tempfile.TemporaryFile() as draft:
                cleaning.write_cleaned_parquet(review, suggestions, draft)
                draft.flush()
                with mmap.mmap(draft.fileno(), 0) as content:
                    write_atomically(file, content)  # type: ignore[arg-type]
        if review.session.work.config.data.images_per_class:
            terminal.warn("Only the images that data.images_per_class chose were audited, and are written.")
        origins = Counter(origin for _, _, origin in cleaning.cleaned_rows(review, suggestions))
        kinds = ", ".join(f"{count:,} {origin}" for origin, count in origins.most_common())
        terminal.say(f"Wrote {origins.total():,} images to {file}. Their labels: {kinds}.")
        if origins["unsure"]:
            terminal.say(
                f"The unsure ones look wrong, but stay as given until `coteach review {out}` settles them."
            )


def write_tasks(out: str, output: str, count: int, terminal: Terminal) -> None:
    with _up_to_date(out, output, terminal, ".json") as (review, file):
        write_atomically(file, label_studio.tasks(review, count))
        for line in f"Wrote {file}.", *label_studio.instructions(review, str(file)):
            terminal.say(line)


@contextmanager
def _up_to_date(
    out: str, output: str, terminal: Terminal, *suffixes: str
) -> Iterator[tuple[OpenReview, Location]]:
    """With a teacher that has learnt every decision, and the output, which is none of the user's inputs."""
    output_file(output, (), "--output", *suffixes)
    with open_review(folder := finished_folder(out), stored_config(folder), terminal) as review:
        tables = [str(table) for source in review.dataset.sources.values() for table in source.tables]
        own = [
            str(file) for file in (folder.decisions, folder.label_issues, folder.summary, folder.record_file)
        ]
        file = output_file(output, [*review.session.work.config.data.paths, *tables, *own])
        if review.has_a_teacher:
            review.session.adopt(fit(review.session.audit_job()))
        yield review, file


def stored_config(folder: RunFolder) -> Config:
    """From `config.yaml`, in which a user can say where the data has moved."""
    with on_disk(folder.config) as file:
        return load_config(file, default_preset="quick")
