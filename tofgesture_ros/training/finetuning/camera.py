"""Fine-tuning for the camera: its simulated data, the augmentation of its takes, and its export."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from tofgesture_ros.camera.crop import OUTSIDE, Crop, Face, ImagePyramid
from tofgesture_ros.core.types import Array
from tofgesture_ros.datasets.segmentation import GestureInterval
from tofgesture_ros.datasets.track import Track
from tofgesture_ros.evaluation.scenes import SceneRecording
from tofgesture_ros.events.event import NONE
from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.models.model_file import ModelInfo
from tofgesture_ros.simulation.camera.scene import RenderedVideo, build_random_scene
from tofgesture_ros.simulation.motion.camera_activities import CAMERA_ACTIVITIES
from tofgesture_ros.simulation.vectors import Rng, log_uniform
from tofgesture_ros.training.camera.examples import (
    UNSCORED,
    CameraExample,
    compute_differences,
    compute_target_classes,
    render_example,
)
from tofgesture_ros.training.camera.export import (
    STREAMING,
    create_camera_network,
    create_model_info,
    export_camera_model,
)
from tofgesture_ros.training.camera.networks import CameraNetwork, StreamingNetwork, StreamingState
from tofgesture_ros.training.camera.task import CameraTask, PrioritizedSampler
from tofgesture_ros.training.finetuning.adapter import (
    SensorAdapter,
    WholeTrainingConfig,
    capture_activations,
)
from tofgesture_ros.training.finetuning.branch import Branch
from tofgesture_ros.training.finetuning.segments import (
    LabeledSegment,
    find_activity_frames,
    remap_classes,
)
from tofgesture_ros.training.trainer import Batch

_RENDER_INFO = create_model_info(STREAMING)
_MAX_RENDERED_EXAMPLES = 2500
_GESTURE_PROBABILITY, _VIDEO_ROWS = 0.25, 120
_TEST_GESTURE_PROBABILITY, _TEST_VIDEO_ROWS = 0.5, 180


class CameraAdapter(SensorAdapter):
    """See `SensorAdapter`."""

    example_frames, default_scene_count, head_name = 60, 1000, "head"
    activity_names = tuple(CAMERA_ACTIVITIES)
    default_rule = Rule("", 0.98, confirm_s=0.15, release_s=0.8)

    @torch.no_grad()
    def run_network(self, frames: Array, interval: float) -> tuple[Tensor, Tensor]:
        """See `SensorAdapter`."""
        clips = compute_differences(frames, self.info.rate_hz).to(self.device)
        features, logits, _ = _run_with_features(self.network, clips, StreamingState())
        return features, logits.softmax(-1)

    def simulate_segment(self, index: int, labels: Sequence[str], seed: int) -> LabeledSegment:
        """See `SensorAdapter`."""
        rng = np.random.default_rng([seed, 0, index, *b"custom"])
        times = np.arange(self.example_frames) / self.info.rate_hz
        scene = build_random_scene(rng, times[-1] - 1, _GESTURE_PROBABILITY)
        video, annotations = (
            RenderedVideo(rng, scene, times, _VIDEO_ROWS),
            scene.operator.annotations,
        )
        x, y, width = video.faces[0]
        x, y = rng.normal([x, y], 0.1 * width)
        face = Face(x, y, width * log_uniform(rng, 0.85, 1.2))
        crop = Crop(self.info.geometry["rows"], self.info.geometry["columns"])
        views = np.stack(
            [crop.extract_view(ImagePyramid(frame.stamp, frame.grey), face) for frame in video]
        )
        allowed, target = np.zeros(len(times), int), np.zeros(len(times), bool)
        for annotation in annotations:
            if annotation.label != NONE and annotation.label in labels:
                classes = compute_target_classes(times, [annotation], labels)
                allowed[(classes != 0) & ~target] = labels.index(annotation.label)
                target |= classes > 0
        interval, activities = 1 / self.info.rate_hz, find_activity_frames(annotations, times)
        return LabeledSegment(views[None], interval, allowed[None], target[None], activities)

    def simulate_test_scene(self, index: int, seed: int) -> SceneRecording:
        """See `SensorAdapter`."""
        rng = np.random.default_rng([seed, index, *b"custom test"])
        times = np.arange(self.example_frames) / self.info.rate_hz
        scene = build_random_scene(rng, times[-1] - 1, _TEST_GESTURE_PROBABILITY)
        annotations = [annotation for actor, _ in scene.people for annotation in actor.annotations]
        return SceneRecording(list(RenderedVideo(rng, scene, times, _TEST_VIDEO_ROWS)), annotations)

    def augment_track(
        self, rng: Rng, track: Track, times: Array, gesture: GestureInterval | None, mirrored: bool
    ) -> tuple[Array, Array | None]:
        """Apply a random affine transform, tone curve, noise and crop."""
        indices = np.interp(times, track.times, np.arange(len(track.times))).round().astype(int)
        rows, columns = track.frames.shape[1:]
        warp = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 8), 1)[:, :2]
        scale = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.12, 2))
        warp = warp * scale * [-1 if mirrored else 1, 1]
        center = np.array([columns - 1, rows - 1]) / 2
        shift = center - warp @ center + rng.normal(0, 0.05, 2) * [columns, rows]
        levels = np.linspace(0, 1, 256) ** log_uniform(rng, 0.5, 2)
        levels = 1 - 0.9 * levels if rng.random() < 0.3 else levels
        tones = (OUTSIDE + 1 + 254 * rng.uniform(0.3, 1) * levels).astype(np.uint8)
        tones[OUTSIDE] = OUTSIDE
        matrix, size = np.column_stack([warp, shift]), (columns, rows)
        views = np.stack([cv2.warpAffine(tones[v], matrix, size) for v in track.frames[indices]])
        noise = rng.uniform(0, 2.5) * rng.standard_normal(views.shape, np.float32)
        views = np.where(views == OUTSIDE, OUTSIDE, np.clip(views + noise, OUTSIDE + 1, 255))
        if rng.random() < 0.4:  # a close camera cuts off the sides and the bottom
            left, right = rng.integers(1, columns // 5, 2)
            bottom = rng.integers(1, rows // 4)
            views[..., :left] = views[..., -right:] = views[:, -bottom:] = OUTSIDE
        return views.astype(np.uint8), None

    def create_network(self, info: ModelInfo) -> nn.Module:
        """See `SensorAdapter`."""
        return create_camera_network(info)

    def create_whole_task(
        self, network: Any, info: ModelInfo, config: WholeTrainingConfig
    ) -> CameraTask:
        """See `SensorAdapter`."""
        return _WholeCameraTask(network, info, config)

    def export_model(
        self, network: Any, branch: Branch | None, info: ModelInfo, path: Path
    ) -> None:
        """See `SensorAdapter`."""
        export_camera_model(_BranchedNetwork(network, branch) if branch else network, info, path)


def _run_with_features(
    network: StreamingNetwork, clips: Tensor, state: StreamingState
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the features of `clips`, without their mirror images', and the network's outputs."""
    with capture_activations(network.summary, network.head) as activations:
        logits, palms = network(clips, state)
    count, time = map(int, clips.shape[:2])
    return activations.get_features(time)[:count], logits, palms


class _BranchedNetwork(CameraNetwork):
    def __init__(self, network: StreamingNetwork, branch: Branch) -> None:
        super().__init__()
        self.network, self.branch = network, branch

    def forward(self, clips: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        features, logits, palms = _run_with_features(self.network, clips, state)
        scores = self.branch.combine_scores(logits.softmax(2), self.branch(features, state))
        return scores.clamp(min=1e-12).log(), palms


class _MixedExamples(Sequence[CameraExample]):
    """The rendered examples, and then the takes', which are made on access."""

    def __init__(
        self, rendered: Sequence[CameraExample], recorded: Sequence[LabeledSegment]
    ) -> None:
        self._rendered, self._recorded = rendered, recorded

    def __len__(self) -> int:
        return len(self._rendered) + len(self._recorded)

    def __getitem__(self, index: Any) -> Any:
        if index < len(self._rendered):
            return self._rendered[index]
        segment = self._recorded[index - len(self._rendered)]
        allowed, targets = segment.allowed_class[0], np.flatnonzero(segment.target_mask[0])
        classes, targets = np.where(allowed == 0, 0, UNSCORED), targets[len(targets) // 3 :]
        classes[targets] = allowed[targets]
        return CameraExample(segment.frames[0], classes)


class _WholeCameraTask(CameraTask):
    """Each round restarts the optimizers and the schedule, at a lower peak learning rate."""

    def __init__(self, network: Any, info: ModelInfo, config: WholeTrainingConfig) -> None:
        super().__init__(network, info, PrioritizedSampler([]), config.round_steps, config.seed)
        self.round_count, self.round_steps = config.round_count, config.round_steps
        self._config = config
        self._rendered = collections.deque[CameraExample](maxlen=_MAX_RENDERED_EXAMPLES)

    def generate_batches(self, round_index: int) -> Iterator[Batch]:
        config, new_classes = self._config, remap_classes(_RENDER_INFO.labels, self._info.labels)
        render_seed = (
            config.seed + 1
        ) * 2**32 + round_index  # the shipped weights used a small one
        with _exclude_activities(config.dropped_activities):
            for index in range(config.round_scenes):
                example = render_example(render_seed, index, _RENDER_INFO)
                classes = np.where(
                    example.classes > 0, new_classes[example.classes.clip(0)], example.classes
                )
                self._rendered.append(dataclasses.replace(example, classes=classes))
        recorded = config.sample_examples(round_index, len(self._rendered))
        self._sampler = PrioritizedSampler(_MixedExamples(self._rendered, recorded))
        self._learning_rate = config.learning_rate * (1 - round_index / config.round_count)
        self.rng = np.random.default_rng(config.seed + round_index)
        torch.manual_seed(config.seed + round_index)
        for optimizer in self.optimizers:
            optimizer.state.clear()
        return super().generate_batches(0)

    def get_hyperparameters(self, step: int) -> dict[str, Any]:
        return super().get_hyperparameters(step % self.round_steps)


@contextlib.contextmanager
def _exclude_activities(names: Collection[str]) -> Iterator[None]:
    """Set those activities' sampling weights to 0: a `CameraExample` does not name its own."""
    original = dict(CAMERA_ACTIVITIES)
    for name in original.keys() & set(names) - {"idle"}:  # one weight must stay positive
        CAMERA_ACTIVITIES[name] = original[name][0], 0
    try:
        yield
    finally:
        CAMERA_ACTIVITIES.update(original)
