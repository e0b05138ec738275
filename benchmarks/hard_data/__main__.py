"""python -m benchmarks.hard_data {scenes,rare,listed,intervals} DATA [--features FOLDER]"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.hard_data.listed_cases import listed_cases
from benchmarks.hard_data.random_cases import confirmation_sources, development_sources, random_case
from benchmarks.hard_data.rare_classes import measure_rare_classes
from benchmarks.hard_data.scenes import measure_scenes
from benchmarks.hard_data.scores import Figures, audited, figures_of
from benchmarks.hard_data.sources import Sources

app = typer.Typer(add_completion=False)
Data = Annotated[Path, typer.Argument(help="A folder with one folder for each dataset.")]
Features = Annotated[Path, typer.Option(help="Where embeddings are kept from one command to the next.")]
FEATURES = Path("hard-data-features")


@app.command()
def scenes(data: Data, features: Features = FEATURES) -> None:
    """Frames, crops and bursts, beside the audit of one image a scene."""
    _show(measure_scenes(Sources(data, features)))


@app.command()
def rare(data: Data, features: Features = FEATURES) -> None:
    """What becomes of rare classes, and their recall beside logistic regression's."""
    _show(measure_rare_classes(Sources(data, features)))


@app.command()
def listed(data: Data, features: Features = FEATURES) -> None:
    """Weak features, special fields, wrong trusted labels and many rows."""
    cases = listed_cases(Sources(data, features))
    _show({"case": name} | figures_of(problem, audited(problem)) for name, problem in cases)


@app.command()
def intervals(
    data: Data,
    features: Features = FEATURES,
    cases: int = 160,
    first_seed: int = 0,
    development: Annotated[
        bool, typer.Option(help="On the datasets that the defaults were tuned on.")
    ] = False,
) -> None:
    """How often the interval holds the noise rate, and whether `clean` does harm, over random cases."""
    datasets = (development_sources if development else confirmation_sources)(Sources(data, features))
    drawn = (random_case(datasets, seed) for seed in range(first_seed, first_seed + cases))
    table = _show(
        {"case": name, "strong": is_strong and len(problem.truth_N) >= 1000}
        | figures_of(problem, audited(problem))
        for name, problem, is_strong in drawn
    )
    holds = table["true_noise"].between(table["lowest"], table["highest"])
    width = table.eval("highest - lowest")
    harm = table.eval("wrong_after_clean - true_noise")
    print(f"The interval holds the rate in {holds.sum()} of {cases} cases.")
    print(
        f"Its median width is {width[table['strong']].median():.3f} with strong features, from 1,000 rows on."
    )
    print(f"`clean` leaves more wrong labels in {(harm > 0).sum()} cases, by at most {harm.max():.3f}.")
    print(f"At most {table['junk'].max():.1%} of a case's images are called junk.")


def _show(rows: Iterable[Figures]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(table.to_string(index=False, float_format="{:.3f}".format))
    return table


if __name__ == "__main__":
    app()
