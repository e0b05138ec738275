"""What an audit says in words, wherever it is shown."""

from collections.abc import Sequence

from coteach.quality.noise_range import LEVEL, NoiseRange
from coteach.quality.views import ViewChoice

MAX_NAMED = 10


def noise_statement(rate: float, ends: tuple[float, float] | None, level: float | None = LEVEL) -> str:
    """A stored summary may have no interval, or one of no known level."""
    kind = f"{level:.0%} interval:" if level else "probably"
    interval = f" ({kind} {as_percent(ends[0])} to {as_percent(ends[1])})" if ends else ""
    return f"An estimated {as_percent(rate)} of the training labels are wrong{interval}."


def as_percent(share: float) -> str:
    return f"{share:.1%}" if 0.0005 <= share < 0.0295 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def suspects_statement(labels: int, of_no_class: int) -> str:
    """No image is counted in both."""
    junk = (
        f", and {counted(of_no_class, 'more image')} {'seems' if of_no_class == 1 else 'seem'} to have "
        "no class"
    )
    return f"{counted(labels, 'label')} {'looks' if labels == 1 else 'look'} wrong{junk * bool(of_no_class)}."


def views_statement(choice: ViewChoice, first: str) -> str:
    """The views' names must be fit to show. `first` is that of the usual one."""
    if choice.blend is None:
        return f"The labels were judged by {first}. No other features predicted them clearly better."
    *others, last = (f"{name} ({x:.0%})" if x < 1 else name for name, x in choice.weights.items())
    return (
        f"The labels were judged by {' and '.join(filter(None, [', '.join(others), last]))}. Those features "
        f"predict {choice.agreement:.1%} of the given labels without having seen them, where {first} "
        f"predicts {choice.first_agreement:.1%}."
    )


def audit_warnings(noise_range: NoiseRange | None, doubted_trusted: Sequence[str] = ()) -> list[str]:
    """`doubted_trusted` names the images whose trusted label looks wrong."""
    warnings = []
    if noise_range == (0, 1):
        warnings.append(
            "The labels cannot be judged, so none is flagged: the images predict them no better than chance. "
            "Check that images and labels are in the same order, or try another backbone."
        )
    elif noise_range and noise_range.cannot_judge:
        warnings.append(
            "The features cannot judge these labels, so none is flagged. They part the classes too poorly to "
            f"tell wrong labels from hard images: none may be wrong, or as many as {noise_range.high:.0%}. "
            "`score` still ranks the labels. Try another backbone, or trust or review more images."
        )
    if doubted_trusted:
        names, more = ", ".join(doubted_trusted[:MAX_NAMED]), len(doubted_trusted) - MAX_NAMED
        warnings.append(
            f"Trusted labels that look wrong: {names}{f', and {more:,} more' * (more > 0)}. "
            "They were trusted all the same."
        )
    return warnings
