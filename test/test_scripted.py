import itertools

import pytest
import scripted

from tofgesture_ros.api import Pipeline


@pytest.mark.parametrize("sensors", [1, 3, 10])
def test_every_pair_of_labels_is_recognized_within_its_interval(sensors):
    for labels in itertools.product(scripted.SCRIPT, repeat=2):
        pipeline = Pipeline({"recognizer": {"model": scripted.get_model_path()}})
        frames = scripted.create_frames(labels, sensors=sensors)
        events = [event for frame in frames for event in pipeline.step(frame)]
        for event, label in zip(events, scripted.create_labels(labels), strict=True):
            assert event.label == label.name
            assert label.start <= event.stamp < label.end
            assert event.range == pytest.approx(scripted.HAND_RANGE_M, abs=0.035)
