"""The camera's optimizer and example sampling, and pretraining on rendered people."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from tofgesture_ros.core.types import Array
from tofgesture_ros.models.model_file import ModelInfo
from tofgesture_ros.simulation.vectors import Rng
from tofgesture_ros.training.camera.examples import (
    CameraExample,
    augment_example,
    collate_examples,
    render_example,
)
from tofgesture_ros.training.camera.export import (
    PAPER,
    create_camera_network,
    create_model_info,
    export_camera_model,
)
from tofgesture_ros.training.camera.networks import CameraNetwork
from tofgesture_ros.training.trainer import (
    Batch,
    Checkpoint,
    Trainer,
    TrainingTask,
    compute_trapezoid_factor,
    make_deterministic,
)

_NEW_EXAMPLES_PER_BATCH, _ROUND_STEPS = 2, 200
_GESTURE_WEIGHT = 2.0
"""The loss weight of a view whose target is a gesture, relative to `none`."""


class ConvolutionMuon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels; torch's own accepts only matrices."""

    def __init__(self, weights: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Apply the orthogonalized momentum."""
        for group in self.param_groups:
            for weight in group["params"]:
                gradient = weight.grad.flatten(1)
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 0.08)
                update = _orthogonalize_matrix(gradient.lerp(momentum, 0.92))
                # Scaled to the size of an Adam update, so that both can share one learning rate.
                scale = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * scale)


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Run five Newton-Schulz steps, with the published coefficients."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x


class PrioritizedSampler:
    """Samples examples in proportion to `priorities`, which training sets from their loss."""

    def __init__(self, examples: Sequence[CameraExample]) -> None:
        self.examples, self.priorities = examples, np.ones(len(examples))

    def sample_indices(self, rng: Rng, count: int) -> Array:
        """Return the indices of the next batch."""
        return rng.choice(len(self.priorities), count, p=self.priorities / self.priorities.sum())


class PrioritizedReplayBuffer(PrioritizedSampler):
    """Adds new examples to every batch. At `capacity`, they replace examples of low priority."""

    examples: list[CameraExample]

    def __init__(self, source: Iterator[CameraExample], capacity: int) -> None:
        super().__init__(list(itertools.islice(source, 1 + capacity // 30)))
        self._source, self._capacity = source, capacity

    def sample_indices(self, rng: Rng, count: int) -> Array:
        """See `PrioritizedSampler`."""
        new = [self._add_example(rng, next(self._source)) for _ in range(_NEW_EXAMPLES_PER_BATCH)]
        return np.append(super().sample_indices(rng, count - len(new)), new)

    def _add_example(self, rng: Rng, example: CameraExample) -> int:
        if len(self.examples) < self._capacity:
            self.examples.append(example)
            self.priorities = np.append(self.priorities, 1)
            return len(self.examples) - 1
        index = int(min(rng.integers(self._capacity, size=4), key=self.priorities.item))
        self.examples[index], self.priorities[index] = example, 1
        return index


class CameraTask(TrainingTask[CameraNetwork]):
    """Trains for `step_count` steps on the examples of `sampler`, which may differ in length."""

    max_gradient_norm = 2.0

    def __init__(
        self,
        network: CameraNetwork,
        info: ModelInfo,
        sampler: PrioritizedSampler,
        step_count: int,
        seed: int,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(network, math.ceil(step_count / _ROUND_STEPS), _ROUND_STEPS, seed)
        self._info, self._sampler, self._bfloat16 = info, sampler, bfloat16
        self._step_count = step_count
        self._batch_size, self._learning_rate = (
            (6, 1e-3) if info.architecture == PAPER else (10, 4e-3)
        )
        weights = [1.0] + [_GESTURE_WEIGHT] * len(info.rules)
        self._class_weights = torch.tensor(weights, device=self.device)
        kernels: list[nn.Parameter] = []
        others: list[nn.Parameter] = []
        for weight in network.parameters():
            is_kernel = weight.ndim > 1 and len(weight) >= 32 and weight[0].numel() >= 32
            (kernels if is_kernel else others).append(weight)
        self.optimizers = [
            ConvolutionMuon(kernels, 0.05),
            torch.optim.AdamW(others, weight_decay=0),
        ]

    def generate_batches(self, round_index: int) -> Iterator[Batch]:
        """Yield the examples' indices, differences, classes and hands."""
        rng, sampler, info = self.rng, self._sampler, self._info
        for _ in range(min(self.round_steps, self._step_count - round_index * self.round_steps)):
            indices = sampler.sample_indices(rng, self._batch_size)
            examples = [augment_example(rng, sampler.examples[i], info.labels) for i in indices]
            yield indices, *collate_examples(examples, info.rate_hz)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Also update the examples' priorities."""
        indices, clips, classes, hands = batch
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16):
            losses, auxiliary = self.network.compute_losses(
                clips, classes, hands, self._class_weights
            )
        self._sampler.priorities[indices] = np.clip(4 * losses.detach().cpu().numpy(), 0.2, 1)
        return losses.mean() + auxiliary

    def get_hyperparameters(self, step: int) -> dict[str, Any]:
        """See `TrainingTask`."""
        warmup = (step + 1) / min(0.04 * self._step_count, 200)
        return {
            "lr": compute_trapezoid_factor(warmup, step / self._step_count) * self._learning_rate
        }


def pretrain_camera(
    path: Path,
    checkpoint: Checkpoint,
    *,
    network: str,
    scenes: int,
    steps: int,
    seed: int,
    float32: bool,
) -> None:
    """Write a model trained on rendered people. `scenes` is the replay buffer's capacity."""
    make_deterministic(seed)
    cv2.setNumThreads(1)
    info = create_model_info(network)
    model = create_camera_network(info)
    # A resumed run skips the scenes that its completed rounds consumed.
    indices = itertools.count(checkpoint.completed_rounds * _ROUND_STEPS * _NEW_EXAMPLES_PER_BATCH)
    buffer = PrioritizedReplayBuffer((render_example(seed, i, info) for i in indices), scenes)
    torch.manual_seed(seed)
    Trainer(CameraTask(model, info, buffer, steps, seed, not float32), checkpoint).train_network()
    export_camera_model(model, info, path)
