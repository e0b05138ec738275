"""Which encoders an audit or a run has, and which of them are the teacher's views."""

from collections.abc import Callable, Sequence
from pathlib import Path

from coteach.auditing.settings import AuditSettings
from coteach.data.sizes import ImageStatistics
from coteach.networks.choosing import ChosenEncoder, choose_encoders
from coteach.networks.specs import EncoderSettings

# Each is cached in two bytes, so that an image takes under 8 kB.
MAIN_VIEW_FEATURES, SECOND_VIEW_FEATURES = 2688, 1280


def encoders_for(
    config: AuditSettings,
    sides: ImageStatistics,
    cache: Path | None,
    say: Callable[[str], None],
    searched: Sequence[EncoderSettings] = (),
) -> list[ChosenEncoder]:
    """The main one first. `searched` are those of a run's trials, which must also be fit to export."""
    second = config.second_encoder
    wanted = list(dict.fromkeys([config.main_encoder, *searched, *filter(None, [second])]))
    main, *others = choose_encoders(
        wanted, config.data, sides, cache, say, bool(searched), cuts_border=not config.chooses_views
    )
    others = [x.as_view(SECOND_VIEW_FEATURES) if x.settings == second else x for x in others]
    return [main.as_view(MAIN_VIEW_FEATURES) if config.chooses_views else main, *others]
