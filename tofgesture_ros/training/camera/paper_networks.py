"""The five networks that Rizwan et al. compare. The last of them also runs in the camera node.

The paper's text gives their structure. It gives the widths only in figures that were not available,
so those are this project's choice.
"""

import functools
import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from tofgesture_ros.camera.scorer import MOTION, PRESENCE
from tofgesture_ros.training.camera.examples import UNSCORED
from tofgesture_ros.training.camera.networks import (
    CameraNetwork,
    Losses,
    StreamingState,
    compute_cross_entropy,
)

WINDOW, ROWS, COLUMNS = 8, 100, 130
_WIDTHS = (16, 32, 64, 128, 128, 256)
_Stride = tuple[int, int, int]
"""The downsampling factors of time, rows and columns."""
_SPATIAL, _ALL_AXES, _NO_STRIDE = (1, 2, 2), (2, 2, 2), (1, 1, 1)


class _DepthwiseConv3d(nn.Conv3d):
    """With stride 1 it trains as three 2D convolutions, whose gradients a CPU computes faster."""

    def __init__(self, channels: int, stride: _Stride) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=channels, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.stride != _NO_STRIDE:
            return super().forward(input)
        clips, _, time = input.shape[:3]
        padded = functional.pad(input.permute(0, 2, 3, 4, 1), (0, 0, 0, 0, 0, 0, 1, 1))
        previous, current, following = (
            functional.conv2d(
                padded[:, tap : tap + time].flatten(0, 1).permute(0, 3, 1, 2),
                self.weight[:, :, tap],
                padding=1,
                groups=self.groups,
            )
            for tap in range(3)
        )
        return (previous + current + following).unflatten(0, (clips, time)).transpose(1, 2)


def _add_batch_norm(convolution: nn.Conv3d, activate: bool = True) -> list[nn.Module]:
    return [convolution, nn.BatchNorm3d(convolution.out_channels), *[nn.LeakyReLU()] * activate]


def _create_separable_block(
    inputs: int, outputs: int, stride: _Stride, proposed: bool
) -> nn.Module:
    return nn.Sequential(
        *_add_batch_norm(_DepthwiseConv3d(inputs, stride)),
        *_add_batch_norm(nn.Conv3d(inputs, outputs, 1, bias=False), activate=proposed),
    )


class _ResidualPair(nn.Module):
    """Two separable blocks with a shortcut. It downsamples by `pool`, or else by strides."""

    def __init__(self, inputs: int, outputs: int, stride: _Stride, pool: nn.Module | None) -> None:
        super().__init__()
        stride = _NO_STRIDE if pool else stride
        self.blocks = nn.Sequential(
            _create_separable_block(inputs, outputs, stride, proposed=bool(pool)),
            _create_separable_block(outputs, outputs, _NO_STRIDE, proposed=bool(pool)),
        )
        self.shortcut = nn.Conv3d(inputs, outputs, 1, stride, bias=False)
        self.pool = pool or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(self.blocks(x) + self.shortcut(x))


def _create_ten_blocks(proposed: bool, enhanced: bool, ceil_mode: bool) -> list[nn.Module]:
    """The base network uses strides, not pooling, and no activation after a pointwise convolution.

    Unless `enhanced`, the last blocks keep their size, and global average pooling follows.
    """
    pool = functools.partial(nn.MaxPool3d, ceil_mode=ceil_mode)
    stem = nn.Conv3d(1, _WIDTHS[0], 3, _NO_STRIDE if proposed else _SPATIAL, 1, bias=False)
    layers = [*_add_batch_norm(stem), *[pool(_SPATIAL)] * proposed]
    strides = (_SPATIAL, _SPATIAL, _ALL_AXES, _ALL_AXES if enhanced else _NO_STRIDE)
    for widths, stride in zip(itertools.pairwise(_WIDTHS[:-1]), strides, strict=True):
        layers.append(_ResidualPair(*widths, stride, pool(stride) if proposed else None))
    layers.append(_create_separable_block(_WIDTHS[-2], _WIDTHS[-1], _NO_STRIDE, proposed))
    return [*layers, pool((2, 3, 2)) if enhanced else nn.AdaptiveAvgPool3d(1), nn.Flatten()]


def _create_four_layers() -> list[nn.Module]:
    layers: list[nn.Module] = []
    for stage, widths in enumerate(itertools.pairwise((1, 32, 64, 128, 256))):
        layers += _add_batch_norm(nn.Conv3d(*widths, 3, padding=1, bias=False))
        layers.append(nn.MaxPool3d(_ALL_AXES if stage else _SPATIAL, ceil_mode=True))
    return [*layers, nn.Flatten(), nn.LazyLinear(512), nn.ReLU()]


def _create_c3d(width_factor: float) -> list[nn.Module]:
    """Tran et al. (2015): eight convolutions, five poolings and two dense layers."""
    layers: list[nn.Module] = []
    inputs = 1
    for stage, widths in enumerate([(64,), (128,), (256, 256), (512, 512), (512, 512)]):
        for outputs in (round(width_factor * width) for width in widths):
            convolution = nn.Conv3d(inputs, outputs, 3, padding=1)
            nn.init.kaiming_normal_(convolution.weight)  # C3D has no normalization layers
            layers += [convolution, nn.ReLU()]
            inputs = outputs
        layers.append(nn.MaxPool3d(_ALL_AXES if stage else _SPATIAL, ceil_mode=True))
    layers.append(nn.Flatten())
    for _ in range(2):
        layers += [nn.LazyLinear(round(4096 * width_factor)), nn.ReLU(), nn.Dropout()]
    return layers


C3D = "c3d"
PAPER_NETWORKS = ("base", "3d-cnn", C3D, "proposed", "proposed-enhanced")


def build_paper_network(
    name: str, class_count: int, example: Tensor, c3d_width: float = 1.0
) -> nn.Sequential:
    """Build a classifier for `example` (1, 1, 8, rows, columns). `[:-1]` is its encoder."""
    if name in (C3D, "3d-cnn"):
        layers = _create_c3d(c3d_width) if name == C3D else _create_four_layers()
    else:  # pooling that rounds down would reduce a downscaled input to size 0
        ceil_mode = example.shape[-2:] != (ROWS, COLUMNS)
        layers = _create_ten_blocks(name != "base", name == "proposed-enhanced", ceil_mode)
    network = nn.Sequential(*layers, nn.LazyLinear(class_count))
    network.eval()(example)
    return network


class CameraPaperNetwork(CameraNetwork):
    """`proposed-enhanced`, on a sliding window of eight differences of 100x130."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*_create_ten_blocks(True, True, ceil_mode=False))
        self.head = nn.Linear(2 * _WIDTHS[-1], class_count)

    def classify(self, windows: Tensor) -> Tensor:
        """Return logits (N, classes) for frame differences (N, 8, 100, 130)."""
        stem, *layers = self.blocks
        x = stem(windows[:, None])
        if self.training:
            x = x.contiguous(memory_format=torch.channels_last_3d)
        for layer in layers:
            x = layer(x)
        return self.head(x)

    def forward(self, clips: Tensor, state: StreamingState) -> tuple[Tensor, Tensor]:
        """See `CameraNetwork`. It detects no hands, so its map shows any new foreground."""
        joined = state.prepend_history(clips[:, :, MOTION], WINDOW - 1)
        logits = [self.classify(joined[:, t : t + WINDOW]) for t in range(int(clips.shape[1]))]
        foreground = functional.avg_pool2d(clips[:, :, PRESENCE].flatten(0, 1)[:, None], 12)
        return torch.stack(logits, 1), foreground[:, 0] ** 2

    def compute_losses(
        self, clips: Tensor, classes: Tensor, hands: Tensor, weights: Tensor
    ) -> Losses:
        """Score one window of each clip, preferably one that ends in a gesture."""
        joined = StreamingState().prepend_history(clips[:, :, MOTION], WINDOW - 1)
        ends = torch.multinomial((classes != UNSCORED) + 15.0 * (classes > 0) + 1e-6, 1)
        rows = torch.arange(len(clips), device=clips.device)[:, None]
        logits = self.classify(joined[rows, ends + torch.arange(WINDOW, device=clips.device)])
        return compute_cross_entropy(logits, classes[rows, ends][:, 0]), clips.new_zeros(())
