"""The single-frame palm detector: its network, its simulated data and its loss."""

import functools
import math
import multiprocessing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from tofgesture_ros.core.types import STOP, Array
from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.models.model_file import ModelInfo
from tofgesture_ros.ring.frame import RATE_HZ, SIDE
from tofgesture_ros.ring.scorer import SECTORS, flatten_depths, get_view_indices
from tofgesture_ros.simulation.ring.scenarios import TRAIN, render_random_scene
from tofgesture_ros.training.export import convert_to_onnx, write_model
from tofgesture_ros.training.trainer import Batch, Checkpoint, Trainer, TrainingTask

_NEGATIVE, _POSITIVE, _IGNORED = range(3)
_PALM_RADIUS_M, _ARM_RADIUS_M, _MAX_DEPTH_M = 0.08, 0.2, 1.2
_TRANSITION_S = 0.6
_FRAMES_PER_STOP, _NEGATIVE_VIEWS_PER_SCENE = 6, 40
_BATCH_SIZE, _ROUND_STEPS, _PEAK_LEARNING_RATE = 128, 500, 3e-3
_CENTRE = slice(SIDE // 2, SIDE + SIDE // 2)


class PalmNetwork(nn.Module):
    """Maps sector views (views, 8, 16), in metres, to a logit for each of the sensor's zones."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Conv2d(2 * 25 + 1, width, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
            for dilation in (1, 2, 1, 2, 1)
        )
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, depths: Tensor) -> Tensor:
        """The features are each zone's log depth, and its neighbours' offsets at two scales."""
        depths = depths[:, None]
        padded = functional.pad(depths, (2, 2, 2, 2), mode="replicate")
        offsets = functional.unfold(padded, 5).reshape(-1, 25, SIDE, 2 * SIDE) - depths
        features = [torch.tanh(offsets / 0.03), torch.tanh(offsets / 0.25), depths.log()]
        hidden = self.stem(torch.cat(features, 1))
        for block in self.blocks:
            hidden = hidden + block(hidden.relu())
        return self.head(hidden.relu())[:, 0, :, _CENTRE]


def render_examples(seed: int, index: int) -> tuple[Array, Array]:
    """Return sector views (n, 8, 16) of one training scene, and their zones' classes (n, 8, 8)."""
    recording = render_random_scene(TRAIN, index, with_gestures=index % 4 > 0, seed=seed)
    geometry, stamps = recording.scene.geometry, recording.stamps
    rng, indices = np.random.default_rng([seed, index]), get_view_indices(geometry, SECTORS)
    depths = flatten_depths(recording.panoramas)
    classes = np.full(depths.shape, _NEGATIVE, np.uint8)
    selected = np.zeros((len(stamps), geometry.sensors), bool)
    for truth in (truth for truth in recording.gestures if truth.mark.label == STOP):
        start, end = truth.mark.start, truth.mark.end
        for frame in np.flatnonzero(
            (stamps > start - _TRANSITION_S) & (stamps < end + _TRANSITION_S)
        ):
            points = geometry.get_zone_points(depths[frame], np.arange(depths.shape[1] - 1))
            distances = np.linalg.norm(points - truth.hand[frame], axis=1)
            classes[frame, :-1][distances < _ARM_RADIUS_M] = _IGNORED
            if truth.in_envelope and start <= stamps[frame] <= end:
                classes[frame, :-1][distances < _PALM_RADIUS_M] = _POSITIVE
        if len(held := np.flatnonzero((stamps >= start) & (stamps <= end))):
            frames = rng.choice(held, _FRAMES_PER_STOP)
            selected[frames] = (classes[frames][:, indices[..., _CENTRE]] == _POSITIVE).any((2, 3))
    occupied = np.flatnonzero((depths[:, indices[..., _CENTRE]] < _MAX_DEPTH_M).any((2, 3)))
    selected.flat[rng.permutation(occupied)[:_NEGATIVE_VIEWS_PER_SCENE]] = True
    frames, sensors = np.nonzero(selected)
    views = frames[:, None, None], indices[sensors]
    return depths[views].astype(np.float16), classes[views][..., _CENTRE]


class _PalmTask(TrainingTask[PalmNetwork]):
    def __init__(self, examples: list[tuple[Array, Array]], step_count: int) -> None:
        super().__init__(PalmNetwork(), math.ceil(step_count / _ROUND_STEPS), _ROUND_STEPS)
        self._views, self._classes = (
            torch.from_numpy(np.concatenate(x)) for x in zip(*examples, strict=True)
        )
        self._steps = range(step_count)
        self.optimizers = [torch.optim.AdamW(self.network.parameters(), weight_decay=0.05)]

    def generate_batches(self, round_index: int) -> Iterator[Batch]:
        for step in self._steps[round_index * _ROUND_STEPS :][:_ROUND_STEPS]:
            indices = torch.randint(len(self._views), (_BATCH_SIZE,))
            batch = self._views[indices].float(), self._classes[indices]
            yield [tensor.flip(2) for tensor in batch] if step % 2 else batch

    def compute_loss(self, batch: Batch) -> Tensor:
        depths, targets = batch
        weights = (targets != _IGNORED) & (depths[..., _CENTRE] < _MAX_DEPTH_M)
        return functional.binary_cross_entropy_with_logits(
            self.network(depths), (targets == _POSITIVE).float(), weights.float()
        )

    def get_hyperparameters(self, step: int) -> dict[str, Any]:
        """The schedule of torch's `OneCycleLR`, as a function of `step`, so that it can resume."""
        peak_step, initial_rate = 0.3 * len(self._steps) - 1, _PEAK_LEARNING_RATE / 25
        ends = np.array(
            [[initial_rate, 0.95], [_PEAK_LEARNING_RATE, 0.85], [initial_rate / 1e4, 0.95]]
        )
        if step <= peak_step:
            (start, end), fraction = ends[:2], step / peak_step
        else:
            (start, end), fraction = ends[1:], (step - peak_step) / (self._steps[-1] - peak_step)
        rate, beta = (end + (start - end) / 2 * (math.cos(math.pi * fraction) + 1)).tolist()
        return {"lr": rate, "betas": (beta, 0.999)}


def pretrain_palm(
    path: Path, checkpoint: Checkpoint, *, scenes: int, steps: int, seed: int
) -> None:
    """Render the scenes on every core, train, and write the model that `PalmDetector` runs."""
    with multiprocessing.Pool() as pool:
        rendered = pool.imap(functools.partial(render_examples, seed), range(scenes), 16)
        examples = list(tqdm(rendered, total=scenes, unit="scene", mininterval=5))
    torch.manual_seed(seed)
    task = _PalmTask(examples, steps)
    Trainer(task, checkpoint).train_network()
    module, inputs = (
        nn.Sequential(task.network, nn.Sigmoid()),
        {"depths": torch.ones(2, SIDE, 2 * SIDE)},
    )
    graph = convert_to_onnx(module, inputs, ["scores"], {"depths": {0: "views"}})
    rule = Rule(STOP, 0.7, motion=False)
    write_model(graph, ModelInfo("palm", "zones", RATE_HZ, {"layout": SECTORS}, (rule,)), path)
