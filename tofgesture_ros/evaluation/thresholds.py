"""Counts misses and false events across a sweep, and chooses the threshold of least cost."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from tofgesture_ros.core.types import STOP
from tofgesture_ros.evaluation.matching import CORRECT, Outcome
from tofgesture_ros.evaluation.metrics import compute_hourly_rate
from tofgesture_ros.evaluation.runner import PipelineConfig, RecordingResult
from tofgesture_ros.evaluation.sweep import (
    MOTION_THRESHOLD,
    STOP_THRESHOLD,
    Variation,
    get_overrides,
    get_thresholds,
)
from tofgesture_ros.events.trigger import Rule

ERROR_COST_RATIO = 10
"""A missed stop costs this many false stops, and a false command this many missed commands."""
MAX_FALSE_PER_HOUR = 1.0
"""A motion threshold is lowered only if the 95 % bound on false commands is at most this."""
MIN_STOP_COUNT = 60
"""A stop threshold is raised only with this many stops: no miss in 60 bounds the rate at 5 %."""
_TUNING_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998)
_NOMINAL_STOPS_PER_HOUR, _NOMINAL_COMMANDS_PER_HOUR = 20, 200
_MIN_PRETRAINED_HOURS = 1.0

type Curve = dict[str, Any]
type Evaluator = Callable[[Sequence[Variation]], RecordingResult]
"""Evaluates one recording under the given variations."""


def build_threshold_curves(
    results: Sequence[RecordingResult], config: PipelineConfig
) -> list[Curve]:
    """Return a curve, with a recommendation, for each swept parameter of each recogniser."""
    curves = []
    for source, parameter in dict.fromkeys(key[:2] for result in results for key in result.swept):
        if not (thresholds := get_thresholds(config.parameters, source, parameter)):
            continue
        swept = [result for result in results if source in result.sources]
        variations = [key for key in swept[0].swept if key[:2] == (source, parameter)]
        # The lowest of the labels' thresholds is the variation that changes none of them.
        current = min(thresholds.values())
        points, gesture_count = compute_points(swept, variations, current, source, thresholds)
        recommended, reason = choose_threshold(
            points, current, parameter == STOP_THRESHOLD, gesture_count
        )
        overrides = get_overrides(config.parameters, Variation(source, parameter, recommended))
        curves.append(
            {
                "source": source,
                "parameter": parameter,
                "gestures": gesture_count,
                "current": current,
                "recommended": recommended,
                "recommended_parameters": overrides,
                "reason": reason,
                "points": points,
            }
        )
    return curves


def compute_points(
    results: Sequence[RecordingResult],
    variations: Iterable[Variation],
    current: float,
    source: str,
    labels: Collection[str],
) -> tuple[list[dict[str, Any]], int]:
    """Return the misses and false events of `labels` by threshold, and the number of gestures.

    A result that lacks a variation counts as unchanged by it.
    """
    hours = sum(result.hours for result in results)
    outcomes: dict[float, list[Outcome]] = {
        key.threshold: [o for result in results for o in result.swept.get(key, result.outcomes[0])]
        for key in variations
    }
    outcomes[current] = [outcome for result in results for outcome in result.outcomes[0]]
    points = []
    for threshold, matched in sorted(outcomes.items()):
        events = filter(None, (outcome.false_event for outcome in matched))
        false_count = sum(event.label in labels and event.source == source for event in events)
        missed = sum(outcome.expected in labels and outcome.kind != CORRECT for outcome in matched)
        false_rate = compute_hourly_rate(false_count, hours)
        points.append({"threshold": threshold, "missed": missed, "false": false_rate})
    return points, sum(outcome.expected in labels for outcome in outcomes[current])


def choose_threshold(
    points: Sequence[dict[str, Any]],
    current: float,
    is_stop: bool,
    gesture_count: int,
    miss_weight: float = 1.0,
) -> tuple[float, str]:
    """Return the threshold of least cost, the nearest to `current` among equals, and the reason."""
    if not gesture_count:
        return current, "no such gesture is labelled, so misses cannot be weighed"

    def compute_cost(point: dict[str, Any]) -> tuple[float, float]:
        missed, false = miss_weight * point["missed"], point["false"]["count"]
        cost = ERROR_COST_RATIO * missed + false if is_stop else missed + ERROR_COST_RATIO * false
        return cost, abs(point["threshold"] - current)

    def is_shown_safe(point: dict[str, Any]) -> bool:
        if is_stop:
            return point["threshold"] <= current or gesture_count >= MIN_STOP_COUNT
        bound = point["false"]["per_hour_upper_95"]
        return point["threshold"] >= current or 0 < (bound or 0) <= MAX_FALSE_PER_HOUR

    best = min(filter(is_shown_safe, points), key=compute_cost)
    is_restricted = best is not min(points, key=compute_cost)
    if is_restricted and is_stop:
        reason = (
            f"a higher one costs less here, but it takes {MIN_STOP_COUNT} stops to show it safe"
        )
    elif is_restricted:
        reason = (
            "a lower one costs less here, but these recordings cannot show that it gives under "
            f"{MAX_FALSE_PER_HOUR:g} false command an hour"
        )
    elif is_stop:
        reason = f"least cost, with a missed stop counted as {ERROR_COST_RATIO} false ones"
    else:
        reason = f"least cost, with a false command counted as {ERROR_COST_RATIO} missed ones"
    return best["threshold"], reason


def tune_rules(
    rules: Sequence[Rule],
    source: str,
    evaluators: Iterable[Evaluator],
    pretrained_labels: Collection[str] = (),
) -> list[Rule]:
    """Return `rules` with thresholds chosen on validation data, which is too short to relax any.

    A stop's threshold is only lowered, and any other only raised. Validation has few gestures, so
    misses are scaled to a nominal number of gestures an hour. For `pretrained_labels`, which were
    tested for far longer, it counts as at least an hour, so that one false event is not dozens.
    """
    candidates = {
        rule: [
            Variation(source, STOP_THRESHOLD if is_stop else MOTION_THRESHOLD, value, rule.label)
            for value in _TUNING_THRESHOLDS
            if (value < rule.threshold if is_stop else value > rule.threshold)
        ]
        for rule in rules
        for is_stop in [rule.label == STOP]
    }
    results = []
    for evaluate in evaluators:
        result = evaluate(())
        # A variation has no effect where the label's score stays below both thresholds.
        variations = [
            key
            for rule, keys in candidates.items()
            for key in keys
            if result.peak_scores.get(rule.label, 0) >= min(rule.threshold, key.threshold)
        ]
        results.append(evaluate(variations) if variations else result)
    tuned, hours = [], sum(result.hours for result in results)
    for rule, variations in candidates.items():
        is_stop = rule.label == STOP
        points, count = compute_points(results, variations, rule.threshold, source, [rule.label])
        rate = _NOMINAL_STOPS_PER_HOUR if is_stop else _NOMINAL_COMMANDS_PER_HOUR
        nominal_count = rate * max(hours, _MIN_PRETRAINED_HOURS * (rule.label in pretrained_labels))
        count = max(count, 1)  # without gestures, false events alone decide
        best, _ = choose_threshold(points, rule.threshold, is_stop, count, nominal_count / count)
        tuned.append(dataclasses.replace(rule, threshold=best))
    return tuned
