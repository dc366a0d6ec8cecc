"""Simulated scenes as recordings, so that they are evaluated exactly as a user's bags are."""

import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.core.types import CAMERA, RING
from tofgesture_ros.evaluation.matching import CORRECT, Detection, Outcome, Tolerance
from tofgesture_ros.evaluation.runner import PipelineConfig, RecordingResult, evaluate_recording
from tofgesture_ros.evaluation.sweep import Variation
from tofgesture_ros.events.event import NONE
from tofgesture_ros.recordings.ground_truth import RELATIVE, GroundTruth
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.recordings.recording import Recording, Sample, TimeSpan
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.motion.actor import Annotation
from tofgesture_ros.simulation.ring.scene import RenderedRingScene as RenderedRingScene

_MAX_BEARING_ERROR = math.radians(45)


class SceneRecording(Recording):
    """Frames in memory, stamped from 0, and the `marks` of every simulated person."""

    def __init__(
        self, items: Iterable[RingFrame | CameraFrame | RingGeometry], marks: Iterable[Annotation]
    ) -> None:
        self._samples = [Sample(0.0 if isinstance(x, RingGeometry) else x.stamp, x) for x in items]
        self._duration, last_item = self._samples[-1]
        self.path = Path("simulation")
        self.sources = {CAMERA if isinstance(last_item, CameraFrame) else RING: str(self.path)}
        self._marks = [mark for mark in marks if mark.start <= self._duration]
        self.gesture_marks = {_to_label(mark): mark for mark in self._marks if mark.label != NONE}

    def read_samples(self, time_filter: Callable[[float], bool] | None = None) -> Iterator[Sample]:
        """See `Recording`."""
        return (sample for sample in self._samples if not time_filter or time_filter(sample.time))

    def get_span(self) -> TimeSpan:
        """See `Recording`."""
        return TimeSpan(self._duration, 0, 0)

    def is_detectable(self, label: Label) -> bool:
        """Whether a miss of the gesture counts: here, whether it is completed within the scene."""
        return self.gesture_marks[label].complete <= self._duration

    def get_bearing_error(self, label: Label, detection: Detection) -> float:
        """Return the angle in radians from the event's bearing to the hand's; 0 if unknown."""
        return 0.0

    def get_activities(self, time: float) -> list[str]:
        """Return the kinds of non-gesture activity that can have caused an event at `time`."""
        return [
            mark.kind
            for mark in self._marks
            if mark.label == NONE and mark.start <= time <= mark.end + Tolerance.late_s
        ]

    def evaluate(
        self,
        configs: Sequence[PipelineConfig],
        variations: Sequence[Variation] = (),
        ignored_activities: Collection[str] = (),
    ) -> RecordingResult:
        """Run `evaluate_recording` with a bearing gate of 45 degrees.

        False events during `ignored_activities` are dropped. So is a gesture that is not
        detectable, unless it gave an event with the wrong label.
        """

        def filter_outcomes(outcomes: list[Outcome]) -> list[Outcome]:
            kept = []
            for outcome in outcomes:
                activities = outcome.detection and self.get_activities(outcome.detection.time)
                if outcome.kind != CORRECT and set(activities or ()) & set(ignored_activities):
                    outcome = Outcome(outcome.truth, None)
                if outcome.false_event or (outcome.truth and self.is_detectable(outcome.truth)):
                    kept.append(outcome)
            return kept

        result = evaluate_recording(
            self,
            GroundTruth(str(self.path), list(self.gesture_marks), RELATIVE),
            configs,
            variations=variations,
            bearing_gate=lambda *pair: self.get_bearing_error(*pair) <= _MAX_BEARING_ERROR,
        )
        swept = {key: filter_outcomes(outcomes) for key, outcomes in result.swept.items()}
        outcomes = [filter_outcomes(outcomes) for outcomes in result.outcomes]
        return dataclasses.replace(result, outcomes=outcomes, swept=swept)


class RingSceneRecording(SceneRecording):
    """A ring's scene, in which the position of each gesturing hand is known."""

    def __init__(self, rendered: RenderedRingScene) -> None:
        marks = [truth.mark for truth in rendered.truths]
        super().__init__([rendered.scene.geometry, *rendered.frames()], marks)
        self.rendered = rendered
        self.gesture_truths = {_to_label(truth.mark): truth for truth in rendered.gestures}

    def is_detectable(self, label: Label) -> bool:
        """Whether the gesture is inside the sensors' envelope."""
        return self.gesture_truths[label].in_envelope

    def get_bearing_error(self, label: Label, detection: Detection) -> float:
        """See `SceneRecording`."""
        frame_index = np.searchsorted(self.rendered.stamps, detection.time)
        x, y, _ = self.gesture_truths[label].hand[frame_index]
        return abs(math.remainder(math.atan2(y, x) - (detection.event.bearing or 0), math.tau))


def _to_label(mark: Annotation) -> Label:
    return Label(mark.start, max(mark.end, mark.complete), mark.label)
