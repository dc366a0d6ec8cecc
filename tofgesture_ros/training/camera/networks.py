"""The camera's shipped network, and the interface that it shares with the paper's.

Both are causal and can run one view at a time, with earlier inputs in a `StreamingState`.
Tensors are (clips * time, channels, rows, columns) unless a docstring says otherwise.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tofgesture_ros.training.camera.examples import UNSCORED

Losses = tuple[Tensor, Tensor]
"""Each clip's classification loss, and a scalar auxiliary loss."""


class StreamingState:
    """Supplies each causal layer's earlier inputs: zeros for whole clips, or a stream's state."""

    def __init__(self, state: Tensor | None = None) -> None:
        self._state, self._offset = state, 0
        self.next_states: list[Tensor] = []

    def prepend_history(self, clips: Tensor, step_count: int) -> Tensor:
        """Return `clips` (clips, time, ...) preceded by the `step_count` earlier steps."""
        joined = torch.cat([self._read_history(clips, step_count), clips], 1)
        self.next_states.append(joined[:, -step_count:])
        return joined

    def _read_history(self, clips: Tensor, step_count: int) -> Tensor:
        shape = (int(clips.shape[0]), step_count, *map(int, clips.shape[2:]))
        if self._state is None:
            return clips.new_zeros(shape)
        start, self._offset = self._offset, self._offset + torch.Size(shape).numel()
        return self._state[start : self._offset].reshape(shape)


class CameraNetwork(nn.Module):
    """What training and export need of a network."""

    def forward(self, clips: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        """Return logits (clips, time, classes) for differences (clips, time, 3, rows, columns).

        Also return a coarse map of each view, from 0 to 1, of where a palm is held up.
        """
        raise NotImplementedError

    def compute_losses(
        self, clips: Tensor, classes: Tensor, hands: Tensor, weights: Tensor
    ) -> Losses:
        """`hands` is NaN for recordings, and `weights` has a value for each class."""
        raise NotImplementedError


class _TemporalConvolution(nn.Module):
    """A depthwise convolution along time, as a 2D one with all the pixels side by side."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.taps = nn.Conv2d(channels, channels, (3, 1), groups=channels, bias=False)
        with torch.no_grad():
            self.taps.weight[:, 0, -1] += 0.7

    def forward(self, x: Tensor, time: int, state: StreamingState) -> Tensor:
        channels, rows, columns = map(int, x.shape[1:])
        clips = x.permute(0, 2, 3, 1).reshape(-1, time, rows * columns, channels)
        mixed = self.taps(state.prepend_history(clips, 2).permute(0, 3, 1, 2))
        return mixed.permute(0, 2, 3, 1).reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)


def _create_spatial_block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _SeparableBlock(nn.Module):
    """A 3x3x3 convolution, separated into a temporal and a spatial one."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.time = _TemporalConvolution(inputs)
        self.space = _create_spatial_block(inputs, outputs, stride)
        self._is_residual = inputs == outputs and stride == 1

    def forward(self, x: Tensor, time: int, state: StreamingState) -> Tensor:
        y = self.space(self.time(x, time, state))
        return x + y if self._is_residual else y


def gather_dilated_taps(x: Tensor, dilation: int, state: StreamingState) -> Tensor:
    """Return the inputs (clips, time, 3 * width) of a causal convolution of size 3 over `x`."""
    time, joined = int(x.shape[1]), state.prepend_history(x, 2 * dilation)
    return torch.cat([joined[:, tap * dilation : tap * dilation + time] for tap in range(3)], 2)


class _DilatedBlock(nn.Module):
    """A residual dilated convolution along time, on one feature vector for each view."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.mix = nn.Linear(3 * channels, channels, bias=False)
        self.norm = nn.BatchNorm1d(channels)
        self._dilation = dilation

    def forward(self, x: Tensor, state: StreamingState) -> Tensor:
        mixed = self.norm(self.mix(gather_dilated_taps(x, self._dilation, state)).flatten(0, 1))
        return x + functional.relu(mixed).reshape(x.shape)


class StreamingNetwork(CameraNetwork):
    """The shipped network: views of 64x96, and a receptive field of about three seconds."""

    def __init__(self, class_count: int, mirrored_classes: list[int] | None = None) -> None:
        """With `mirrored_classes`, it averages the logits of each view and of its mirror image."""
        super().__init__()
        self._mirrored_classes = mirrored_classes
        self.stem = nn.Sequential(
            nn.Conv2d(3, 32, 6, 4, 1), nn.ReLU(inplace=True), _create_spatial_block(32, 48, 2)
        )
        self.near = nn.ModuleList([_SeparableBlock(48, 48, 1), _SeparableBlock(48, 48, 1)])
        self.far = nn.ModuleList(
            [_SeparableBlock(48, 64, 2), _SeparableBlock(64, 64, 1), _SeparableBlock(64, 96, 2)]
        )
        self.summary = nn.Sequential(
            nn.Flatten(), nn.Linear(96 * 2 * 3, 96, bias=False), nn.BatchNorm1d(96), nn.ReLU()
        )
        self.recall = nn.ModuleList([_DilatedBlock(96, dilation) for dilation in (1, 2, 4, 6)])
        self.head = nn.Linear(96, class_count)
        self.hand_maps = nn.Conv2d(48, 3, 1)
        nn.init.constant_(self.hand_maps.bias, -4)  # type: ignore[arg-type]

    def forward(self, clips: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        """See `CameraNetwork`."""
        count, time = map(int, clips.shape[:2])
        if self._mirrored_classes:
            logits, features = self._run_layers(torch.cat([clips, clips.flip(-1)]), state)
            logits = (logits[:count] + logits[count:, :, self._mirrored_classes]) / 2
        else:
            logits, features = self._run_layers(clips, state)
        return logits, self.hand_maps(features[: count * time]).sigmoid()[:, 2]

    def compute_losses(
        self, clips: Tensor, classes: Tensor, hands: Tensor, weights: Tensor
    ) -> Losses:
        """The auxiliary loss is on the hands' positions and poses, which speeds up convergence."""
        logits, features = self._run_layers(clips, StreamingState())
        maps, hands = self.hand_maps(features).float(), hands.flatten(0, 1)
        is_known = ~hands.isnan().flatten(1).any(1)
        targets = _render_hand_maps(hands.nan_to_num(), *maps.shape[2:])
        map_loss = functional.binary_cross_entropy_with_logits(maps, targets, reduction="none")
        errors = compute_cross_entropy(logits.transpose(1, 2), classes, weights)
        # One frame can cause a false command, so the peak error counts too. Class 1 is stop.
        peak = (errors * (classes == 0) * (logits[..., 1:].argmax(2) > 0)).amax(1)
        return errors.mean(1) + 0.11 * peak, 10 * (map_loss.mean((1, 2, 3)) * is_known).mean()

    def _run_layers(self, clips: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        time = int(clips.shape[1])
        x = self.stem(clips.flatten(0, 1))
        for block in self.near:
            x = block(x, time, state)
        features = x
        for block in self.far:
            x = block(x, time, state)
        x = self.summary(x).reshape(-1, time, self.head.in_features)
        for block in self.recall:
            x = block(x, state)
        return self.head(functional.dropout(x, 0.1, self.training)), features


def _render_hand_maps(hands: Tensor, rows: int, columns: int) -> Tensor:
    """Return heat maps (N, 3, rows, columns) of any hand, of open hands, and of stop palms."""
    dx = hands[..., 0, None] * columns - 0.5 - torch.arange(columns, device=hands.device)
    dy = hands[..., 1, None] * rows - 0.5 - torch.arange(rows, device=hands.device)
    row_weights, column_weights = (torch.exp(-(d**2).clamp(max=20)) for d in (dy, dx))
    blobs = row_weights[..., None] * column_weights[..., None, :]
    poses = torch.cat([torch.ones_like(hands[..., :1]), hands[..., 2:]], -1)
    return (poses[..., None, None] * blobs[:, :, None]).amax(1)


def compute_cross_entropy(logits: Tensor, classes: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the unreduced float32 cross-entropy, which is 0 where `classes` is `UNSCORED`."""
    return functional.cross_entropy(
        logits.float(), classes, weights, ignore_index=UNSCORED, reduction="none"
    )
