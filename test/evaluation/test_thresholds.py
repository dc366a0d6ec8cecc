import pytest

from tofgesture_ros.evaluation import metrics
from tofgesture_ros.evaluation.matching import Detection, Tolerance, match_events
from tofgesture_ros.evaluation.runner import RecordingResult
from tofgesture_ros.evaluation.thresholds import choose_threshold, tune_rules
from tofgesture_ros.events.event import Event
from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.recordings.labels import Label


@pytest.mark.parametrize(
    ("is_stop", "counts", "hours", "gestures", "expected"),
    [
        (False, [(0, 3), (1, 1), (5, 0)], 1, 20, 0.9),  # one false command outweighs four misses
        (False, [(0, 0), (4, 0), (9, 0)], 1, 20, 0.7),  # an hour cannot show that lower is safe
        (False, [(0, 0), (4, 0), (9, 0)], 3.1, 20, 0.5),
        (False, [(0, 0), (0, 0), (0, 0)], 9, 20, 0.7),
        (False, [(0, 9), (0, 5), (0, 0)], 9, 0, 0.7),
        (True, [(0, 6), (1, 0), (5, 0)], 1, 20, 0.5),  # a missed stop outweighs six false ones
        (True, [(0, 6), (0, 3), (0, 0)], 1, 20, 0.7),  # twenty stops cannot show higher is safe
        (True, [(0, 6), (0, 3), (0, 0)], 1, 60, 0.9),
    ],
)
def test_the_recommended_threshold(is_stop, counts, hours, gestures, expected):
    points = [
        {
            "threshold": threshold,
            "missed": missed,
            "false": metrics.compute_hourly_rate(false, hours),
        }
        for threshold, (missed, false) in zip((0.5, 0.7, 0.9), counts, strict=True)
    ]
    assert choose_threshold(points, 0.7, is_stop, gestures)[0] == expected


def create_evaluator(rule, gesture_scores, false_score, requests=None):
    """A minute with one gesture for each of `gesture_scores`, and one false activation."""
    labels = [Label(10 * n, 10 * n + 2, rule.label) for n in range(len(gesture_scores))]
    scores = {**{x.end: s for x, s in zip(labels, gesture_scores, strict=True)}, 55: false_score}

    def get_outcomes(threshold):
        event = Event(rule.label, rule.motion, 1, "ring", 0, 0)
        events = [Detection(time, event) for time, score in scores.items() if score >= threshold]
        return match_events(labels, events, Tolerance())

    def evaluate(variations):
        if requests is not None:
            requests.append([variation.threshold for variation in variations])
        swept = {variation: get_outcomes(variation.threshold) for variation in variations}
        outcomes, peaks = [get_outcomes(rule.threshold)], {rule.label: max(scores.values())}
        return RecordingResult("", {}, "", 60, [(0, 60)], "", labels, {}, outcomes, swept, 0, peaks)

    return evaluate


@pytest.mark.parametrize(
    ("rule", "gesture_scores", "false_score", "expected"),
    [
        (Rule("go", 0.9), [0.999], 0.96, 0.97),
        (Rule("go", 0.9), [], 0.96, 0.97),
        (Rule("go", 0.9), [0.85], 0.1, 0.9),
        (Rule("stop", 0.8, motion=False), [0.65], 0.1, 0.6),
        (Rule("stop", 0.8, motion=False), [0.999], 0.96, 0.8),
    ],
)
def test_tuning_moves_a_threshold_only_in_the_safe_direction(
    rule, gesture_scores, false_score, expected
):
    # 200 repetitions are enough evidence for `evaluate` to recommend the unsafe direction.
    evaluators = [create_evaluator(rule, gesture_scores, false_score)] * 200
    assert tune_rules([rule], "ring", evaluators)[0].threshold == expected


@pytest.mark.parametrize(("pretrained_labels", "expected"), [(["go"], 0.9), ([], 0.97)])
def test_one_false_event_does_not_halve_a_pretrained_labels_recall(pretrained_labels, expected):
    rule = Rule("go", 0.9)
    evaluator = create_evaluator(rule, [0.999, 0.91], 0.96)
    assert tune_rules([rule], "ring", [evaluator], pretrained_labels)[0].threshold == expected


def test_tuning_skips_variations_that_no_score_reaches():
    rule, requests = Rule("stop", 0.8, motion=False), []
    tune_rules([rule], "ring", [create_evaluator(rule, [x], 0, requests) for x in (0.4, 0.65)])
    assert requests == [[], [], [0.5, 0.6]]
