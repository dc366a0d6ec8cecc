import dataclasses
import math

import pytest
from scenes import render_scene

from tofgesture_ros.evaluation.runner import PipelineConfig
from tofgesture_ros.evaluation.scenes import RingSceneRecording
from tofgesture_ros.events.event import Event
from tofgesture_ros.ring.recognizer import RingRecognizer


@pytest.mark.parametrize(
    ("changes", "detected", "arbiter", "ignored", "expected"),
    [
        ({}, "spin", {}, [], ["correct"]),
        ({}, "come_here", {}, [], ["wrong"]),
        ({"is_opposite": True}, "spin", {}, [], ["missed", "false"]),
        ({}, "spin", {"ring_labels": ["stop"]}, [], ["missed"]),
        ({"in_envelope": False}, "spin", {}, [], []),
        ({"in_envelope": False}, "come_here", {}, [], ["wrong"]),
        ({"label": "none"}, "spin", {}, ["talk"], ["false"]),
        ({"label": "none"}, "spin", {}, ["stir"], []),
    ],
)
def test_a_scene_is_matched_after_the_arbiter(
    monkeypatch, changes, detected, arbiter, ignored, expected
):
    rendered = render_scene(("spin",), 3)
    truth = rendered.gestures[0]
    event_stamp = rendered.stamps[rendered.stamps.searchsorted(truth.mark.complete)]
    x, y, _ = truth.hand[0] * (-1 if changes.get("is_opposite") else 1)
    event = Event(detected, True, 1, "ring", event_stamp, event_stamp, bearing=math.atan2(y, x))
    monkeypatch.setattr(RingRecognizer, "step", lambda _, f: [event] * bool(f.stamp == event_stamp))
    mark = dataclasses.replace(truth.mark, label=changes.get("label", "spin"), kind="stir")
    truth = dataclasses.replace(truth, mark=mark, in_envelope=changes.get("in_envelope", True))
    recording = RingSceneRecording(dataclasses.replace(rendered, truths=[truth]))
    result = recording.evaluate([PipelineConfig.load({"arbiter": arbiter})], (), ignored)
    assert [outcome.kind for outcome in result.outcomes[0]] == expected
