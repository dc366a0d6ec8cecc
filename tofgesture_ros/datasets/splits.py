"""Holds out whole people, or else whole recordings, since windows of one take are correlated."""

import collections
import dataclasses
import random
from collections.abc import Sequence

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.datasets.take import SPLITS, TEST, TRAIN, VALIDATION, Take
from tofgesture_ros.events.event import NONE

MIN_RECORDING_COUNT = 3
_HELD_OUT_FRACTIONS = {TEST: 0.15, VALIDATION: 0.1}
_MIN_PERSON_COUNT = 3


@dataclasses.dataclass(frozen=True)
class Split:
    """The takes for training, for threshold selection (validation), and for testing."""

    takes: dict[str, list[Take]]
    method: dict[str, str]
    """How each held-out subset was selected."""

    def describe(self) -> str:
        """Format the subset sizes as one line."""
        items = [f"{len(self.takes[name])} {name} ({text})" for name, text in self.method.items()]
        return f"{len(self.takes[TRAIN])} training takes, {', '.join(reversed(items))}"


def split_takes(takes: Sequence[Take], seed: int) -> Split:
    """Keep any predefined split. Raises `UserError` if a gesture has too few recordings."""
    counts = _count_labels(takes)
    for label, count in counts.items():
        if label != NONE and count < MIN_RECORDING_COUNT:
            raise UserError(
                f"{label} is in only {count} recording(s), and training, validation and test "
                f"each need their own; give at least {MIN_RECORDING_COUNT}, preferably 10"
            )
    rng, method = random.Random(seed), {}
    parts = {name: [take for take in takes if (take.split or TRAIN) == name] for name in SPLITS}
    for name, fraction in _HELD_OUT_FRACTIONS.items():
        method[name] = "the data set's own"
        if not parts[name]:
            held = _hold_out_people(parts[TRAIN], fraction, rng)
            method[name] = "other people" if held else "other recordings"
            held = held or _hold_out_recordings(parts[TRAIN], fraction, rng)
            parts[name] = [take for take in parts[TRAIN] if take in held]
            parts[TRAIN] = [take for take in parts[TRAIN] if take not in held]
    for label in sorted(counts.keys() - _count_labels(parts[TRAIN]).keys() - {NONE}):
        raise UserError(f"{label} is only in held-out takes; add training takes of it")
    return Split(parts, method)


def sample_takes(takes: Sequence[Take], max_count: int, seed: int) -> list[Take]:
    """Sample at most `max_count` takes, with the labels as balanced as possible."""
    counts: collections.Counter[str] = collections.Counter()
    ranks = {}
    for take in random.Random(seed).sample(list(takes), len(takes)):
        counts[take.labels[0]] += 1
        ranks[take] = counts[take.labels[0]]
    return sorted(sorted(ranks, key=ranks.__getitem__)[:max_count], key=lambda take: take.path)


def _count_labels(takes: Sequence[Take]) -> collections.Counter[str]:
    return collections.Counter(label for take in takes for label in dict.fromkeys(take.labels))


def _hold_out_people(takes: Sequence[Take], fraction: float, rng: random.Random) -> set[Take]:
    """Select people who cover every gesture with at most half of its takes, or else none."""
    people = sorted({take.person for take in takes} - {""})
    if len(people) < _MIN_PERSON_COUNT:
        return set()
    counts = _count_labels(takes)
    for _ in range(20):
        selected = set(rng.sample(people, max(1, round(fraction * len(people)))))
        held = [take for take in takes if take.person in selected]
        held_counts = _count_labels(held)
        if all(0 < held_counts[label] <= n / 2 for label, n in counts.items() if label != NONE):
            return set(held)
    return set()


def _hold_out_recordings(takes: Sequence[Take], fraction: float, rng: random.Random) -> set[Take]:
    counts, held = _count_labels(takes), set()
    unused = counts.copy()
    for take in rng.sample(list(takes), len(takes)):
        labels = set(take.labels)
        needed = any(counts[n] - unused[n] < max(1, round(fraction * counts[n])) for n in labels)
        if needed and all(unused[name] > 1 for name in labels):
            held.add(take)
            unused.subtract(labels)
    return held
