"""How verbs, objects and states are spelled, and how messages give them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

_NAMES_SHOWN = 10


def normalise(name: str) -> str:
    """Lower case with underscores: ' Sports Ball' and 'sports-ball' become 'sports_ball'."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


def hint(name: str, known: Iterable[str]) -> str:
    """Returns " (did you mean 'x'?)" to follow `name` in a message, or "" if nothing is near."""
    nearest = difflib.get_close_matches(name[:200], list(known), n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {more:,} more" * (more > 0)
