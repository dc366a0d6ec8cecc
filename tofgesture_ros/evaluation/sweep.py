"""Runs a recording under the configured thresholds and under variations of them, in one pass."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tofgesture_ros.core.node_settings import SOURCE_NODES, ThresholdSettings
from tofgesture_ros.core.parameters import NodeParameters
from tofgesture_ros.core.types import CAMERA, RING, STOP
from tofgesture_ros.evaluation.matching import Detection
from tofgesture_ros.models.labels import load_model_info
from tofgesture_ros.pipeline import Pipeline, Proposal
from tofgesture_ros.recordings.recording import Sample
from tofgesture_ros.ring.decider import RingDecider
from tofgesture_ros.ring.frame import RingFrame

STOP_THRESHOLD, MOTION_THRESHOLD = "stop_threshold", "motion_threshold"
THRESHOLDS = {
    RING: (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.998),
    # The camera's gates depend on which rules fire, so each value needs its own recogniser.
    CAMERA: (0.5, 0.7, 0.85, 0.95),
}


class Variation(NamedTuple):
    """One threshold parameter of one recogniser, set to `threshold`."""

    source: str
    parameter: str
    threshold: float
    label: str = ""
    """The only label to change; empty for all that `parameter` governs."""


class Sweep:
    """Collects the events that pass the arbiter under each variation, and unvaried under None."""

    def __init__(self, parameters: NodeParameters, variations: Iterable[Variation] = ()) -> None:
        self.pipeline = Pipeline(parameters)
        self._pipelines: dict[Variation | None, Pipeline] = {None: self.pipeline}
        for variation in variations:
            node = SOURCE_NODES[variation.source]
            values = {**parameters.get(node, {}), **get_overrides(parameters, variation)}
            self._pipelines[variation] = Pipeline({**parameters, node: values})
        self.detections: dict[Variation | None, list[Detection]] = {k: [] for k in self._pipelines}
        self._ring_keys = [key for key in self._pipelines if key and key.source == RING]
        self._camera_keys = [key for key in self._pipelines if key and key.source == CAMERA]
        self._deciders: dict[Variation | None, RingDecider] = {}

    def process_sample(self, sample: Sample) -> Proposal | None:
        """Advance every pipeline, and return the unvaried recogniser's proposal."""
        item = sample.item
        if isinstance(item, RingFrame) and self._ring_keys:
            proposals = self._process_ring_frame(item)
        else:
            proposals = {None: self.pipeline.recognize_frame(item)}
            if (unvaried := proposals[None]) and unvaried.source == CAMERA:
                proposals |= {
                    k: self._pipelines[k].recognize_frame(item) for k in self._camera_keys
                }
        for key, pipeline in self._pipelines.items():
            for event in pipeline.arbitrate_proposal(proposals.get(key, proposals[None])):
                self.detections[key].append(Detection(sample.time, event))
        return proposals[None]

    def _process_ring_frame(self, frame: RingFrame) -> dict[Variation | None, Proposal | None]:
        """Run the network once, and one decider for each set of rules."""
        ring = self.pipeline.ring
        scored = ring.score(frame)
        proposals: dict[Variation | None, Proposal | None] = {}
        for key in (None, *self._ring_keys):
            if key not in self._deciders:
                rules = ring.model.info.get_rules(self._pipelines[key].ring_settings)
                self._deciders[key] = ring.create_decider(rules)
            decider = self._deciders[key]
            events = decider.step(scored) if scored else []
            proposals[key] = Proposal(RING, frame.stamp, events, ring.get_status(decider))
        return proposals


def list_variations(sources: Iterable[str], thresholds: Iterable[float] = ()) -> list[Variation]:
    """Return both parameters of each source at each of `thresholds`, by default `THRESHOLDS`."""
    return [
        Variation(source, parameter, threshold)
        for source in sources
        for parameter in (STOP_THRESHOLD, MOTION_THRESHOLD)
        for threshold in thresholds or THRESHOLDS[source]
    ]


def get_thresholds(parameters: NodeParameters, source: str, parameter: str) -> dict[str, float]:
    """Return the effective threshold of each label of `source` that `parameter` governs."""
    settings = ThresholdSettings.from_parameters(parameters.get(SOURCE_NODES[source], {}))
    return {
        rule.label: rule.threshold
        for rule in load_model_info(parameters, source).get_rules(settings)
        if (rule.label == STOP) == (parameter == STOP_THRESHOLD)
    }


def get_overrides(parameters: NodeParameters, variation: Variation) -> dict[str, Any]:
    """Return the recogniser's parameters that a user must set to get `variation`.

    A motion threshold below the lowest effective one applies to every label. Any other value
    raises the labels that are below it, and lowers none.
    """
    source, parameter, threshold, label = variation
    current = get_thresholds(parameters, source, parameter)
    is_lower = threshold < min(current.values(), default=0)
    has_exact = parameters.get(SOURCE_NODES[source], {}).get("label_thresholds")
    if parameter == STOP_THRESHOLD or not (label or is_lower or has_exact):
        return {parameter: threshold}
    varied = {name: threshold if is_lower else max(threshold, x) for name, x in current.items()}
    if label:
        varied = {**current, label: threshold}
    return {"label_thresholds": ", ".join(f"{name}={x:g}" for name, x in varied.items())}
