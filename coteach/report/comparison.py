"""Did it help? Each step's score and gains, with their intervals."""

from dataclasses import dataclass

from coteach.quality.intervals import Interval, of_score
from coteach.report.evidence import Evidence, Scored
from coteach.report.intervals import of_gain
from coteach.runs.steps import BASELINE, FINAL, RESULT_TITLES
from coteach.runs.summary import RIVAL_TITLES, Summary


@dataclass(frozen=True)
class Row:
    title: str
    scores: dict[Scored, Interval]
    over_baseline: Interval | None
    over_previous: Interval | None


@dataclass(frozen=True)
class Comparison:
    split: Scored
    """On which the gains are measured."""
    rows: dict[str, Row]
    over_rival: Interval | None
    """The final model's gain over the best simple rival."""
    rival: str | None = None
    """Of the baseline and the linear models with trusted images, the one with the best score."""


def compare(summary: Summary, evidence: Evidence) -> Comparison:
    results = summary.rivals | summary.results
    scores = {
        step: {
            split: of_score(score, agreement.images)
            for split, agreement in evidence.agreement.items()
            if (score := getattr(result, f"{split}_{summary.metric}")) is not None
        }
        for step, result in results.items()
    }
    split: Scored = "test" if "test" in evidence.agreement else "val"
    agreement, steps = evidence.agreement[split], [step for step in summary.results if split in scores[step]]

    def gain(new: str, old: str | None) -> Interval | None:
        if old is None or new == old or not (split in scores[new] and split in scores.get(old, ())):
            return None
        disagreement = agreement.disagreement.get(new, {}).get(old)
        return of_gain(scores[new][split].value, scores[old][split].value, agreement.images, disagreement)

    previous, titles = dict(zip(steps[1:], steps, strict=False)), RESULT_TITLES | RIVAL_TITLES
    rows = {
        step: Row(titles[step], scores[step], gain(step, BASELINE), gain(step, previous.get(step)))
        for step in results
    }
    simple = [step for step in (BASELINE, *summary.rivals) if split in scores.get(step, ())]
    rival = max(simple, key=lambda step: scores[step][split].value, default=None)
    return Comparison(split, rows, gain(FINAL, rival), rival)
