"""A small network that learns a user's gestures from a frozen network's features, and its loss."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tofgesture_ros.core.types import STOP, Array
from tofgesture_ros.events.event import NONE
from tofgesture_ros.training.camera.networks import StreamingState, gather_dilated_taps
from tofgesture_ros.training.finetuning.segments import IGNORED, FeatureDataset, remap_classes
from tofgesture_ros.training.trainer import Batch, TrainingTask, compute_trapezoid_factor

BRANCH_SUFFIX = "+branch"
"""The suffix of the architecture name of a model with a branch."""
_KEEP, _VETO, _FIRST_LABEL = 0, 1, 2
"""The branch's outputs: keep the base scores; no motion command; then each recorded label."""
_DILATIONS = (1, 2, 4, 8)
BRANCH_WIDTH, HISTORY_FRAMES = 48, 2 * sum(_DILATIONS)
_WINDOW_FRAMES, _CONTEXT_FRAMES, _FIRING_FRAMES = 56, 16, 6
_BATCH_GESTURES, _BATCH_RECORDED, _BATCH_SIMULATED = 16, 6, 26


class Branch(nn.Module):
    """Causal convolutions over the last two seconds."""

    mean: Tensor
    spread: Tensor
    renamed: Tensor
    """Maps the base network's classes to the new model's."""
    answers: Tensor
    """Maps the branch's outputs, from `_VETO` on, to the new model's classes."""
    is_stop: Tensor

    def __init__(
        self,
        feature_count: int,
        base_labels: Sequence[str],
        labels: Sequence[str],
        recorded_labels: Sequence[str],
    ) -> None:
        """`base_labels` are the frozen network's classes, and `labels` the new model's."""
        super().__init__()
        self.narrow = nn.Linear(feature_count, BRANCH_WIDTH)
        self.layers = nn.ModuleList(nn.Linear(3 * BRANCH_WIDTH, BRANCH_WIDTH) for _ in _DILATIONS)
        self.head = nn.Linear(BRANCH_WIDTH, _FIRST_LABEL + len(recorded_labels))
        nn.init.constant_(self.head.bias[_KEEP], 3.0)
        one_hot = torch.eye(len(labels))
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.register_buffer("renamed", one_hot[remap_classes(base_labels, labels)])
        self.register_buffer("answers", one_hot[remap_classes([NONE, *recorded_labels], labels)])
        self.register_buffer("is_stop", one_hot[labels.index(STOP)].clone())

    def forward(self, features: Tensor, state: StreamingState) -> Tensor:
        """Return the probability of each output (views, time, outputs)."""
        normalized = (features - self.mean) / self.spread
        x = self.narrow(functional.dropout(normalized, 0.2, self.training))
        for layer, dilation in zip(self.layers, _DILATIONS, strict=True):
            x = x + layer(gather_dilated_taps(x.relu(), dilation, state))
        return self.head(x.relu()).softmax(2)

    def combine_scores(self, base_scores: Tensor, outputs: Tensor) -> Tensor:
        """Return the new model's scores.

        Only the probability outside `stop` is redistributed, so no take can lower the stop score.
        """
        scores = base_scores @ self.renamed
        stop = scores * self.is_stop
        added = (1 - stop.sum(-1, keepdim=True)) * (outputs[..., _VETO:] @ self.answers)
        return stop + (scores - stop) * outputs[..., _KEEP:_VETO] + added


class BranchTask(TrainingTask[Branch]):
    """Simulated scenes train the branch to keep the base scores, and takes to override them."""

    max_gradient_norm = 1.0

    def __init__(
        self, branch: Branch, dataset: FeatureDataset, round_count: int, round_steps: int, seed: int
    ) -> None:
        super().__init__(branch, round_count, round_steps)
        self._dataset, self._seed = dataset, seed
        sample = torch.from_numpy(dataset.features[:: len(dataset.features) // 20_000 + 1]).float()
        branch.mean[:], branch.spread[:] = sample.mean(0), sample.std(0) + 0.05
        self.optimizers = [torch.optim.AdamW(branch.parameters(), weight_decay=0.1)]
        self._recorded_classes = branch.answers[1:].argmax(1)
        # A gesture without takes is never a veto target, because nothing would restore its recall.
        self._can_veto = branch.answers[1:].sum(0) * (1 - branch.is_stop)
        ends = map(dataset.find_recorded_gesture_ends, self._recorded_classes.tolist())
        self._gesture_ends = [np.array(rows) for rows in ends if rows]

    def generate_batches(self, round_index: int) -> Iterator[Batch]:
        """After the first round, windows are sampled in proportion to their last frame's error."""
        dataset, rng = self._dataset, np.random.default_rng([self._seed, round_index])
        torch.manual_seed(int(rng.integers(2**31)))
        weights = (dataset.allowed_class != IGNORED) * (
            self._compute_errors() + 5e-4 if round_index else 1.0
        )
        groups = [
            (ends, None, _BATCH_GESTURES / len(self._gesture_ends)) for ends in self._gesture_ends
        ]
        for mask, count in (
            (~dataset.is_simulated, _BATCH_RECORDED),
            (dataset.is_simulated, _BATCH_SIMULATED),
        ):
            if total := weights[mask].sum():
                groups.append((np.flatnonzero(mask), weights[mask] / total, count))
        ends = [rng.choice(rows, (self.round_steps, int(np.ceil(n))), p=p) for rows, p, n in groups]
        self.network.train()
        for batch_ends in np.hstack(ends):
            rows, is_valid = dataset.get_window_rows(batch_ends, _WINDOW_FRAMES)
            arrays = dataset.features[rows], is_valid, dataset.target_mask[rows]
            yield *map(torch.from_numpy, arrays), *self._load_targets(rows)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Penalize harmful outputs at every frame, and misses at each gesture's best frames."""
        features, is_valid, target, base_scores, allowed, is_simulated = batch
        is_scored = is_valid & (allowed != IGNORED)
        outputs = self.network(features.float(), StreamingState())
        correct = self._compute_correct_probability(outputs, base_scores, allowed, is_simulated)
        errors = -correct.clamp(min=1e-7).log() * is_scored
        # One frame can cause a false command, so the peak errors count besides the mean.
        loss = errors.mean() + 0.6 * errors.topk(3).values.mean()
        scores = self.network.combine_scores(base_scores, outputs)
        misses = -scores.gather(2, allowed.clamp(min=0)[..., None])[..., 0].clamp(min=1e-7).log()
        target = target & is_scored & ~is_simulated
        is_complete = target[:, _CONTEXT_FRAMES:].sum(1) > target.sum(1) // 2
        is_complete &= target[:, -_WINDOW_FRAMES // 8 - 1 :].any(1)
        # The frame at which a gesture becomes recognizable is unknown, so only its best count.
        best = misses.masked_fill(~target, torch.inf).topk(_FIRING_FRAMES, largest=False).values
        counted = best.isfinite() & is_complete[:, None]
        return loss + 0.35 * best[counted].sum() / counted.sum().clamp(min=1)

    def get_hyperparameters(self, step: int) -> dict[str, Any]:
        """See `TrainingTask`."""
        fraction = step / (self.round_count * self.round_steps)
        return {"lr": 4e-3 * compute_trapezoid_factor((step + 1) / 20, fraction)}

    def predict_scores(self) -> Array:
        """Return the combined model's scores at every row of the data set."""
        base_scores = torch.from_numpy(self._dataset.scores).to(self.device)
        return self.network.combine_scores(base_scores, self._predict_outputs()).cpu().numpy()

    @torch.no_grad()
    def _predict_outputs(self) -> Tensor:
        lengths = np.diff(self._dataset.view_offsets).tolist()
        outputs = []
        for views in itertools.batched(torch.from_numpy(self._dataset.features).split(lengths), 64):
            padded = nn.utils.rnn.pad_sequence(list(views), batch_first=True)
            results = self.network.eval()(padded.to(self.device).float(), StreamingState())
            outputs += [result[: len(view)] for result, view in zip(results, views, strict=True)]
        return torch.cat(outputs)

    def _load_targets(self, rows: Array | slice) -> list[Tensor]:
        arrays = self._dataset.scores, self._dataset.allowed_class, self._dataset.is_simulated
        return [torch.from_numpy(array[rows]).to(self.device) for array in arrays]

    def _compute_errors(self) -> Array:
        targets = self._load_targets(slice(None))
        correct = self._compute_correct_probability(self._predict_outputs(), *targets)
        return (1 - correct).clamp(min=0).double().cpu().numpy()

    def _compute_correct_probability(
        self, outputs: Tensor, base_scores: Tensor, allowed: Tensor, is_simulated: Tensor
    ) -> Tensor:
        """Return each frame's total probability of the outputs that cause no error."""
        scores, allowed = base_scores @ self.network.renamed, allowed[..., None]
        is_other = torch.arange(scores.shape[-1], device=self.device) != allowed
        false = (scores * is_other * self._can_veto).sum(-1) * ~is_simulated
        labelled = (outputs[..., _FIRST_LABEL:] * (self._recorded_classes == allowed)).sum(-1)
        return outputs[..., _KEEP] * (1 - false) + outputs[..., _VETO] * false + labelled
