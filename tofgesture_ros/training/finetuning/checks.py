"""Checks against unintended motion commands.

Before training, it finds simulated activities that collide with a new gesture. After training, it
finds regressions from the base model.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import Array
from tofgesture_ros.evaluation.matching import FALSE, WRONG
from tofgesture_ros.evaluation.runner import RecordingResult
from tofgesture_ros.training.finetuning.options import FinetuningOptions, LabelPlan
from tofgesture_ros.training.finetuning.segments import FeatureDataset

_MIN_SCORE, _MIN_FRAMES, _MIN_FALSE_COUNT = 0.5, 4, 3
_MIN_ACTIVITY_RATE, _MIN_GESTURE_RATE = 0.1, 0.5
"""The first is low because most simulated activities happen outside a ring's field of view."""
_MIN_RELATIVE_RATE = 0.75
"""Relative to the highest rate: a short run also errs on activities that a full one rejects."""
_MIN_BASELINE_RATIO = 5
"""Relative to all other frames, so that a bystander's concurrent activity is not reported."""


class Collision(NamedTuple):
    """A new label that was predicted for `false_count` of `total_count` runs of an activity."""

    label: str
    activity: str
    false_count: int
    total_count: int

    @property
    def rate(self) -> float:
        """From 0 to 1."""
        return self.false_count / self.total_count


def find_collisions(
    dataset: FeatureDataset, scores: Array, labels: Sequence[str], new_labels: Sequence[str]
) -> list[Collision]:
    """`scores` come from a short training run in which every activity was a negative."""
    collisions = []
    for label in new_labels:
        candidates = list(_find_candidates(dataset, scores[:, labels.index(label)], label))
        gestures = [c for c in candidates if c.activity in labels and c.activity not in new_labels]
        activities = [c for c in candidates if c not in gestures]
        max_rate = max((c.rate for c in activities), default=0.0)
        collisions += [c for c in gestures if c.rate >= _MIN_GESTURE_RATE]
        collisions += [c for c in activities if c.rate >= _MIN_RELATIVE_RATE * max_rate]
    return collisions


def resolve_collisions(
    collisions: Sequence[Collision], plan: LabelPlan, options: FinetuningOptions
) -> list[str]:
    """Print each collision, and return the activities to drop besides `plan.dropped_activities`.

    Raises `UserError` if a motion command collides with one that is neither dropped nor kept.
    """
    is_motion = {rule.label: rule.motion for rule in plan.rules}
    dropped, unresolved = set(), []
    for label, activity, false_count, total_count in collisions:
        text = (
            f"{label} looks like the simulator's {activity} ({false_count} times of {total_count})"
        )
        is_base_gesture = activity in is_motion and activity not in plan.new_labels
        is_dropped = activity in plan.dropped_activities
        if is_base_gesture or (options.keep_work and not is_dropped):
            print(f"{text}, which is kept: expect misses, or choose another gesture.", flush=True)
        elif is_motion[label] and not is_dropped:
            unresolved.append((activity, text))
        else:
            print(f"{text}, which is dropped: that activity now triggers {label}.", flush=True)
            dropped.add(activity)
    if unresolved:
        activities, texts = zip(*unresolved, strict=True)
        drop_names = " ".join(dict.fromkeys([*options.drop, *activities]))
        raise UserError(
            f"{'; '.join(texts)}, so ordinary work would give a motion command; choose "
            "another gesture, or add --keep-work to train against that work and accept misses, "
            f"or --drop {drop_names} to let it give the command"
        )
    return sorted(dropped - set(plan.dropped_activities))


def _find_candidates(dataset: FeatureDataset, scores: Array, label: str) -> Iterator[Collision]:
    is_high = (scores >= _MIN_SCORE) & dataset.is_simulated
    for activity, runs in sorted(dataset.activity_rows.items()):
        false_count = sum(int(np.sum(is_high[rows]) >= _MIN_FRAMES) for rows in runs)
        if false_count >= max(_MIN_FALSE_COUNT, _MIN_ACTIVITY_RATE * len(runs)):
            is_other = dataset.is_simulated.copy()
            is_other[np.concatenate(runs)] = False
            frame_rate = is_high[dataset.is_simulated & ~is_other].mean()
            if frame_rate * is_other.sum() >= _MIN_BASELINE_RATIO * is_high[is_other].sum():
                yield Collision(label, activity, false_count, len(runs))


def count_motion_errors(
    results: Sequence[RecordingResult], model_index: int
) -> collections.Counter[str]:
    """Count one model's motion commands: `false` with no gesture, `wrong` for another gesture."""
    outcomes = (outcome for result in results for outcome in result.outcomes[model_index])
    return collections.Counter(o.kind for o in outcomes if o.false_event and o.false_event.motion)


def find_regressions(results: Mapping[str, Sequence[RecordingResult]]) -> list[str]:
    """Print the error counts of the new and the base model on each data set; return the increases.

    A decrease in one count does not offset an increase in another.
    """
    increases = []
    for data_name, data_results in results.items():
        new, base = (count_motion_errors(data_results, index) for index in (0, 1))
        for kind in (FALSE, WRONG):
            line = f"{kind} motion commands in {data_name}: {base[kind]} before, {new[kind]} now"
            print(line, flush=True)
            if new[kind] > base[kind]:
                increases.append(line)
    return increases
