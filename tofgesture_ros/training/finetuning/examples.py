"""Samples augmented examples from a user's takes, and decides which labels may be mirrored."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tofgesture_ros.core.types import STOP, Array
from tofgesture_ros.datasets.dataset import LoadedTake, TakeCache
from tofgesture_ros.datasets.segmentation import GestureInterval
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.events.event import NONE
from tofgesture_ros.recordings.labels import mirror_label
from tofgesture_ros.simulation.vectors import Rng, log_uniform
from tofgesture_ros.training.finetuning.adapter import SensorAdapter
from tofgesture_ros.training.finetuning.segments import IGNORED, LabeledSegment

_SPEED_RANGE = (0.65, 1.55)
_ABORT_PROBABILITY, _ABORT_MARGIN_S = 0.15, 0.2
_RESPONSE_DELAY_S = 0.8
_MIRROR_TAKE_COUNT, _MIRROR_SAMPLE_COUNT, _MAX_ASYMMETRY = 16, 6, 0.2


@dataclasses.dataclass(frozen=True)
class ExampleSampler:
    """Makes one example from one take."""

    adapter: SensorAdapter
    cache: TakeCache
    labels: Sequence[str]
    mirror_labels: Mapping[str, str]
    """The label of each label's mirror image. A label that is absent is never mirrored."""

    def sample_example(self, rng: Rng, take: Take, label: str, mirrored: bool) -> LabeledSegment:
        """Return a segment around one gesture with `label` or, for `none`, at a random time."""
        loaded, frame_count = self.cache.load(take), self.adapter.example_frames
        interval = 1 / self.adapter.info.rate_hz
        steps = np.arange(frame_count) - rng.integers(frame_count // 4, 2 * frame_count // 5)
        offsets = steps * interval * log_uniform(rng, *_SPEED_RANGE)
        candidates = [gesture for name, gesture in loaded.gestures if name == label]
        gesture = candidates[rng.integers(len(candidates))] if candidates else None
        first, last = loaded.track.times[[0, -1]]
        times = offsets + (gesture.start if gesture else rng.uniform(first, last))
        allowed, target = self._compute_targets(loaded, times, gesture, mirrored)
        frames, hand = self.adapter.augment_track(rng, loaded.track, times, gesture, mirrored)
        return LabeledSegment(frames[None], interval, allowed[None], target[None], hand=hand)

    def _compute_targets(
        self, loaded: LoadedTake, times: Array, selected: GestureInterval | None, mirrored: bool
    ) -> tuple[Array, Array]:
        allowed, target = np.zeros(len(times), int), np.zeros(len(times), bool)
        for _, gesture in loaded.undetected_gestures:
            allowed[(times >= gesture.start) & (times <= gesture.end + _RESPONSE_DELAY_S)] = IGNORED
        for name, gesture in loaded.gestures:
            label = self.mirror_labels.get(name) if mirrored else name
            elapsed, duration = times - gesture.start, gesture.end - gesture.start
            mask = (elapsed >= min(0.35 * duration, 0.6)) & (
                elapsed <= duration + _RESPONSE_DELAY_S
            )
            allowed[mask] = self.labels.index(label) if label else IGNORED
            if gesture is selected and label and label != NONE:
                end = duration + (0 if label == STOP else 0.2)
                target = (elapsed >= min(0.55 * duration, 1.0)) & (elapsed <= end)
        return allowed, target & (allowed > 0)


def _abort_gesture(example: LabeledSegment) -> LabeledSegment:
    """Cut out the gesture's middle, which leaves a negative with only a briefly raised hand."""
    [targets] = np.nonzero(example.target_mask[0])
    if not len(targets):
        return example
    allowed = example.allowed_class
    onset = int(np.flatnonzero(allowed[0, : targets[0]] <= 0).max(initial=0))
    margin = round(_ABORT_MARGIN_S / example.interval)
    cut_start, cut_end = max(onset - margin, 0), max(targets[-1] - margin, onset)
    steps = np.arange(allowed.shape[1])
    steps = np.minimum(np.where(steps <= cut_start, steps, steps - cut_start + cut_end), steps[-1])
    is_other = allowed[:, steps] != allowed[0, targets[0]]
    allowed = np.where(is_other, allowed[:, steps], 0)
    return LabeledSegment(
        example.frames[:, steps], example.interval, allowed, np.zeros_like(is_other)
    )


class TakeExamples(Sequence[LabeledSegment]):
    """`gesture_count` examples of each gesture and `negative_count` of `none`, made on access."""

    def __init__(
        self,
        sampler: ExampleSampler,
        takes: Sequence[Take],
        gesture_count: int,
        negative_count: int,
        seed: Sequence[int],
    ) -> None:
        self._sampler, self._seed = sampler, seed
        rng = np.random.default_rng(seed)
        self._entries: list[tuple[Take, str]] = []
        for label in sampler.labels:
            # A take with several timed labels has negatives between them.
            sources = [
                t for t in takes if label in t.labels or (label == NONE and len(t.timed_labels) > 1)
            ]
            if sources:
                count = negative_count if label == NONE else gesture_count
                order = np.resize(rng.permutation(len(sources)), count)
                self._entries += [(sources[index], label) for index in order]
        self._entries.sort(key=lambda entry: entry[0].path)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        take, label = self._entries[index]
        rng = np.random.default_rng([*self._seed, index])
        mirrored = label in self._sampler.mirror_labels and rng.random() < 0.5
        is_aborted = label not in (NONE, STOP) and rng.random() < _ABORT_PROBABILITY
        example = self._sampler.sample_example(rng, take, label, mirrored)
        return _abort_gesture(example) if is_aborted else example


def find_mirror_labels(
    sampler: ExampleSampler, takes: Sequence[Take], recorded_labels: Sequence[str]
) -> dict[str, str]:
    """Return `mirror_labels`: left and right swap, and asymmetric new labels are absent.

    For example, `next` may be a stroke to the right, whose mirror image is not `next`.
    """
    mirror_labels = {}
    for label in sampler.labels:
        if (opposite := mirror_label(label)) != label:
            mirror_labels[label] = opposite if opposite in sampler.labels else NONE
        elif (
            label in sampler.adapter.info.labels
            or label not in recorded_labels
            or _measure_asymmetry(sampler, takes, label) < _MAX_ASYMMETRY
        ):
            mirror_labels[label] = label
    return mirror_labels


def _measure_asymmetry(sampler: ExampleSampler, takes: Sequence[Take], label: str) -> float:
    """Return the mean cosine similarity between takes of the feature change under mirroring."""
    sampler = dataclasses.replace(sampler, mirror_labels={label: label})
    directions, count = [], _MIRROR_SAMPLE_COUNT
    for seed, take in enumerate([t for t in takes if label in t.labels][:_MIRROR_TAKE_COUNT]):
        examples = [
            sampler.sample_example(np.random.default_rng([seed, index]), take, label, mirrored)
            for mirrored in (False, True)
            for index in range(count)
        ]
        frames = np.concatenate([example.frames for example in examples])
        features = sampler.adapter.run_network(frames, examples[0].interval)[0].cpu().numpy()
        target = np.concatenate([example.target_mask for example in examples[:count]])
        if (change := (features[:count] - features[count:])[target].sum(0)).any():
            directions.append(change / np.linalg.norm(change))
    if len(directions) < 2:
        return 1.0
    return float(np.inner(directions, directions)[np.triu_indices(len(directions), 1)].mean())
