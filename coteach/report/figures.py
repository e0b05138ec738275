"""The report's plots, as data URIs of SVG. None holds a user's text: that stays in the HTML."""

import base64
import io
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from coteach.report import intervals
from coteach.report.evidence import Bin, Curve
from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import FINALISTS, REFIT, STAGE_ONE, title

BLUE, GREY, INK = "#2457c5", "#a3abb8", "#1c2330"
# A panel fills a phone's width, and three fill a page's.
PANEL_WIDTH, WIDE, MAX_CURVES = 3.6, 10.5, 40
LOGARITHMIC = ("sigma", "learning_rate")
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "coteach",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


@contextmanager
def style() -> Iterator[None]:
    """Whatever the user's own matplotlibrc says."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        yield


def scores(rows: Mapping[str, intervals.Interval]) -> str:
    (axes,) = _panels(1, width=4, height=0.5 + 0.36 * len(rows))
    for place, (value, low, high) in enumerate(rows.values()):
        colour = BLUE if place == len(rows) - 1 else INK
        axes.errorbar(value, place, xerr=[[value - low], [high - value]], fmt="o", color=colour, capsize=3)
    axes.set(
        yticks=range(len(rows)),
        yticklabels=[textwrap.fill(name, 17) for name in rows],
        ylim=(len(rows) - 0.5, -0.5),
    )
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)
    return _uri(axes)


def calibration(bins: Sequence[Bin]) -> str:
    (axes,) = _panels(1, height=2.8)
    axes.plot([0, 1], [0, 1], "--", color=GREY)
    for part in bins:
        value, low, high = intervals.of_score(part.accuracy, part.images)
        axes.errorbar(part.confidence, value, [[value - low], [high - value]], fmt="o", color=BLUE, capsize=3)
    axes.set(xlabel="Confidence", ylabel="Accuracy")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _uri(_in_percent(axes))


def slices(records: Sequence[TrialRecord]) -> list[str]:
    """Each parameter that varied, against the score. Not those whose values may be a user's text."""
    usable = ranked(records)
    params = [item for record in usable for item in record.params.items()]
    others = {name for name, value in params if not isinstance(value, int | float)} - {"compression", "pair"}
    names = dict.fromkeys(name for name, _ in params if name not in others)
    if not (varied := [n for n in names if len({r.params[n] for r in usable if n in r.params}) > 1]):
        return []
    for name, axes in zip(varied, panels := _panels(len(varied)), strict=True):
        for state, face in ("finished", BLUE), ("stopped", "none"):
            own = [r for r in usable if name in r.params and r.state == state]
            values = [_short_pair(r.params[name]) if name == "pair" else r.params[name] for r in own]
            if own:
                axes.plot(
                    values, [r.best.score for r in own], "o", color=BLUE, markerfacecolor=face, alpha=0.8
                )
        if name == "pair":
            axes.tick_params("x", labelrotation=45)
        if name in LOGARITHMIC:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.12)
        _in_percent(axes).set_xlabel(name)
    return _on_one_scale(panels, [record.best.score for record in usable])


def learning_curves(trials: Mapping[str, Sequence[TrialRecord]], chosen: Collection[str]) -> list[str]:
    for (step, records), axes in zip(trials.items(), panels := _panels(len(trials)), strict=True):
        for record in reversed(ranked(records)[:MAX_CURVES]):
            look: Any = (
                {"color": BLUE, "zorder": 3} if record.id in chosen else {"color": GREY, "linewidth": 1}
            )
            epochs = record.epochs
            axes.plot(
                [r.epoch for r in epochs],
                [r.score for r in epochs],
                marker=".",
                markevery=[record.best.epoch - 1],
                **look,
            )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        _in_percent(axes).set(title=title(step), xlabel="Epoch")
    # The first epochs would flatten all the rest.
    late = [
        e.score
        for records in trials.values()
        for r in ranked(records)[:MAX_CURVES]
        for e in r.epochs[r.best.epoch // 2 :]
    ]
    return _on_one_scale(panels, late)


def against_k(curves: Sequence[Curve]) -> str:
    (axes,) = _panels(1, width=4, height=2.6 + 0.2 * len(curves))
    for curve in curves:
        name = {
            "nested": f"Nested Dropout, k* = {curve.kept}",
            "dropout": "Dropout",
            "none": "no compression",
        }
        axes.plot(
            list(curve.scores), list(curve.scores.values()), label=f"{curve.trial}: {name[curve.compression]}"
        )
    axes.set(xscale="log", xlabel="Features kept, k")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.figure.legend(loc="outside lower left")
    return _uri(_in_percent(axes))


def lineage(
    trials: Mapping[str, Sequence[TrialRecord]], chosen: Sequence[str], leaders: Collection[str]
) -> str:
    """The final model's trials and each step's best, with all that they started from."""
    by_id, wanted = {r.id: r for records in trials.values() for r in records}, {*chosen, *leaders}
    parents = {id: list(record.parents) for id, record in by_id.items()}
    for refit in trials.get(REFIT, ()):  # It takes a trial's settings, and none of its weights.
        parents[refit.id] = [r.id for r in trials.get(STAGE_ONE, ()) if r.params == refit.params][:1]
    for id in reversed(by_id):
        wanted |= set(parents[id]) if id in wanted else set()
    columns = [ids for records in trials.values() if (ids := [r.id for r in records if r.id in wanted])]
    # Each column lies lower than the last, so that a line that skips one does not run through its boxes.
    places = {id: (x, y + 0.5 * (x % 2)) for x, ids in enumerate(columns) for y, id in enumerate(ids)}
    rows = max(y for _, y in places.values()) + 1
    places["Final"] = len(columns), (rows - 1) / 2
    (axes,) = _panels(1, width=WIDE, height=0.3 + 0.62 * rows)
    for id, place in places.items():
        for parent in parents.get(id, chosen):
            if parent in places:
                axes.plot(
                    *zip(places[parent], place, strict=True), color=GREY if id in by_id else BLUE, linewidth=1
                )
        text = f"{id}\n{by_id[id].best.score:.1%}" if id in by_id else id
        frame = {
            "boxstyle": "round,pad=0.4",
            "facecolor": "white",
            "edgecolor": BLUE if id in [*chosen, "Final"] else GREY,
        }
        axes.text(
            *place, text, ha="center", va="center", bbox=frame, fontsize=min(9, 70 / (len(columns) + 1))
        )
    axes.set(xlim=(-0.5, len(columns) + 0.5), ylim=(rows - 0.4, -0.6))
    axes.set_axis_off()
    return _uri(axes)


def _short_pair(pair: str) -> str:
    return pair.replace(f"{STAGE_ONE}-", "").replace(f"{REFIT}-", "").replace(f"{FINALISTS}-", "F")


def _panels(count: int, width: float = PANEL_WIDTH, height: float = 2.3) -> list[Axes]:
    """Each is a picture of its own, so that the page can wrap them."""
    return [Figure((width, height), layout="constrained").add_subplot() for _ in range(count)]


def _on_one_scale(panels: Sequence[Axes], scores: Sequence[float]) -> list[str]:
    for axes in panels:
        axes.set_ylim(min(scores) - 0.02, max(scores) + 0.02)
    return list(map(_uri, panels))


def _in_percent(axes: Axes) -> Axes:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)
    return axes


def _uri(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(
        svg := io.BytesIO(), format="svg", transparent=True, metadata={"Date": None, "Creator": None}
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
