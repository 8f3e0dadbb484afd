"""Counting what an export or an import carried over, and what it left out."""

from collections import Counter
from dataclasses import dataclass, field

_NAMED_PLACES = 8


@dataclass
class LeftOut:
    """Keeps a count for each reason, and the first few places."""

    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, place: str, reason: str) -> None:
        self.counts[reason] += 1
        places = self.places.setdefault(reason, [])
        if place not in places and len(places) <= _NAMED_PLACES:
            places.append(place)

    def rows(self) -> list[tuple[str, str, str]]:
        """Reason, count and places."""
        rows = []
        for reason, count in self.counts.most_common():
            places = self.places[reason]
            more = ", ..." if len(places) > _NAMED_PLACES else ""
            rows.append((reason, str(count), ", ".join(places[:_NAMED_PLACES]) + more))
        return rows
