"""The interface through which fine-tuning uses a sensor's simulator, networks and export."""

import abc
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tofgesture_ros.core.types import Array
from tofgesture_ros.datasets.segmentation import GestureInterval
from tofgesture_ros.datasets.track import Track
from tofgesture_ros.evaluation.scenes import SceneRecording
from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.models.model_file import ModelInfo
from tofgesture_ros.simulation.vectors import Rng
from tofgesture_ros.training.finetuning.branch import Branch
from tofgesture_ros.training.finetuning.segments import LabeledSegment, SegmentFeatures
from tofgesture_ros.training.trainer import TrainingTask, select_device

_MAX_BATCH_VIEWS = 8


@dataclasses.dataclass(frozen=True)
class WholeTrainingConfig:
    """The schedule and data for training every weight of a network."""

    round_count: int
    round_steps: int
    round_scenes: int
    seed: int
    learning_rate: float
    dropped_activities: Collection[str]
    can_mirror: bool
    """Whether every label is unchanged by mirroring."""
    sample_examples: Callable[[int, int], Sequence[LabeledSegment]]
    """Takes a round's index and an approximate count, and returns examples from the takes."""


class SensorAdapter(abc.ABC):
    """One sensor's part of fine-tuning, around the base model's `network` and `info`."""

    example_frames: int
    default_scene_count: int
    activity_names: Collection[str]
    head_name: str
    """The state-dict name of the classification layer."""
    default_rule: Rule
    """A new label's rule, before its threshold is tuned."""

    def __init__(self, network: Any, info: ModelInfo) -> None:
        self.device = select_device()
        self.network, self.info = network.to(self.device).eval(), info

    def extract_features(self, segments: Iterable[LabeledSegment]) -> Iterator[SegmentFeatures]:
        """Run the base network on `segments`, batching consecutive ones of the same shape."""
        for (shape, interval), group in itertools.groupby(
            segments, lambda s: (s.frames.shape, s.interval)
        ):
            for batch in itertools.batched(group, max(1, _MAX_BATCH_VIEWS // shape[0] ** 2)):
                features, scores = self.run_network(
                    np.concatenate([s.frames for s in batch]), interval
                )
                parts = (np.split(x.cpu().numpy(), len(batch)) for x in (features.half(), scores))
                for segment, *outputs in zip(batch, *parts, strict=True):
                    yield SegmentFeatures(
                        dataclasses.replace(segment, frames=np.empty(0)), *outputs
                    )

    @abc.abstractmethod
    def run_network(self, frames: Array, interval: float) -> tuple[Tensor, Tensor]:
        """Return the base network's features and scores, each (views, T, ...)."""

    @abc.abstractmethod
    def simulate_segment(self, index: int, labels: Sequence[str], seed: int) -> LabeledSegment:
        """Return a training scene of pretrained gestures and background activities."""

    @abc.abstractmethod
    def simulate_test_scene(self, index: int, seed: int) -> SceneRecording:
        """Return a scene that is used neither for training nor for tuning thresholds."""

    @abc.abstractmethod
    def augment_track(
        self, rng: Rng, track: Track, times: Array, gesture: GestureInterval | None, mirrored: bool
    ) -> tuple[Array, Array | None]:
        """Return one randomly transformed view of `track` at `times`, and `LabeledSegment.hand`."""

    @abc.abstractmethod
    def create_network(self, info: ModelInfo) -> nn.Module:
        """Return an untrained network of the base architecture, with the labels of `info`."""

    @abc.abstractmethod
    def create_whole_task(
        self, network: Any, info: ModelInfo, config: WholeTrainingConfig
    ) -> TrainingTask[Any]:
        """Return the task that trains all of `network`, on the takes and on simulated scenes."""

    @abc.abstractmethod
    def export_model(
        self, network: Any, branch: Branch | None, info: ModelInfo, path: Path
    ) -> None:
        """Write a model file that the nodes run. Raises `UserError`."""


class LayerActivations:
    """The latest output of a per-frame layer, and the input and output of the classifier."""

    frame_features: Tensor
    temporal_features: Tensor
    logits: Tensor

    def get_features(self, frame_count: int) -> Tensor:
        """Return both kinds of features, concatenated as (views, `frame_count`, width)."""
        parts = (self.frame_features, self.temporal_features)
        return torch.cat([part.reshape(-1, frame_count, int(part.shape[-1])) for part in parts], 2)


@contextlib.contextmanager
def capture_activations(frame_layer: nn.Module, head: nn.Module) -> Iterator[LayerActivations]:
    """Record those two layers' activations with forward hooks."""
    activations = LayerActivations()

    def record_frame_layer(_layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        activations.frame_features = output

    def record_head(_layer: nn.Module, inputs: Any, output: Tensor) -> None:
        activations.temporal_features, activations.logits = inputs[0], output

    with (
        frame_layer.register_forward_hook(record_frame_layer),
        head.register_forward_hook(record_head),
    ):
        yield activations
