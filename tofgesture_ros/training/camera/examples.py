"""The camera's training data: a few seconds of one person's views, with a class for each view."""

import dataclasses
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from tofgesture_ros.camera.crop import OUTSIDE, Crop, Face, ImagePyramid
from tofgesture_ros.camera.frame import FrameDecimator
from tofgesture_ros.camera.scorer import Differencer
from tofgesture_ros.core.types import STOP, Array
from tofgesture_ros.events.event import NONE
from tofgesture_ros.models.model_file import ModelInfo
from tofgesture_ros.recordings.labels import mirror_label
from tofgesture_ros.simulation.camera.scene import RenderedVideo, build_random_scene
from tofgesture_ros.simulation.motion.actor import Annotation
from tofgesture_ros.simulation.motion.camera_actor import FACE_WIDTH_M
from tofgesture_ros.simulation.motion.camera_gestures import MAX_SWIPE_PAUSE_S, SWIPES
from tofgesture_ros.simulation.vectors import Rng, log_uniform

UNSCORED = -100
"""The class of a view that the loss ignores."""
_EXAMPLE_S = 5.0
_CAMERA_RATES_HZ = (10, 12, 12, 12, 15, 20, 25, 30, 30, 60)


@dataclasses.dataclass(frozen=True)
class CameraExample:
    """One video segment, at the model's rate."""

    views: Array
    """uint8 (T, rows, columns), as `Crop` cuts them."""
    classes: Array
    """(T,): indices into the model's labels, or `UNSCORED`."""
    hands: Array | None = None
    """(T, 2, 4): each hand's position in the view, from 0 to 1, and pose. Rendered data only."""


def compute_target_classes(
    times: Array, marks: Iterable[Annotation], labels: Sequence[str]
) -> Array:
    """Return the target class at each of `times`.

    A swipe is the target shortly after its stroke, when a wave is ruled out. A stop is the target
    once the palm has been still for longer than the pause before a swipe.
    """
    classes = np.zeros(len(times), np.int64)
    for mark in marks:
        index, since = labels.index(mark.label), times - mark.complete
        if mark.label == STOP:
            classes[(since > MAX_SWIPE_PAUSE_S - 0.04) & (times < mark.end + 0.3)] = UNSCORED
            classes[(since > MAX_SWIPE_PAUSE_S + 0.04) & (times < mark.end) & (since < 1.6)] = index
        elif index:
            classes[(times > (mark.start + mark.complete) / 2) & (since < 0.95)] = UNSCORED
            classes[(since > 0.15) & (since < 0.6)] = index
    return classes


def get_mirrored_classes(labels: Sequence[str]) -> list[int]:
    """Return the class of each label's mirror image. Only swipes change."""
    return [labels.index(mirror_label(label) if label in SWIPES else label) for label in labels]


def render_example(seed: int, index: int, info: ModelInfo) -> CameraExample:
    """Render the random scene `index` of `seed`, with the geometry and labels of `info`."""
    rng = np.random.default_rng([seed, index])
    crop = Crop(info.geometry["rows"], info.geometry["columns"])
    fps, limiter = rng.choice(_CAMERA_RATES_HZ), FrameDecimator(info.rate_hz)
    stamps = [
        stamp for stamp in np.arange(0, 2 * _EXAMPLE_S, 1 / fps) if limiter.accept_frame(stamp)
    ]
    times = np.array(stamps[: round(_EXAMPLE_S * info.rate_hz)])
    if rng.random() < 0.3:  # the timing jitter of a loaded computer
        times = np.abs(times + rng.uniform(-0.025, 0.025, len(times)))
    scene = build_random_scene(rng, times[-1] - 1, 0.48)
    lens = scene.operator.lens
    face_width = FACE_WIDTH_M * float(lens.project(scene.operator.face)[1])
    # Rendering dominates the run time, so use only as many pixels as the crop needs.
    rows = int(np.clip(rng.uniform(0.17, 0.3) * crop.shape[1] / face_width, 72, 170))
    video = RenderedVideo(rng, scene, times, rows)
    x, y, width = video.faces[0]
    x, y = rng.normal([x, y], 0.12 * width)
    face = Face(x, y, width * log_uniform(rng, 0.8, 1.25))
    if face_width > 0.12 and rng.random() < 0.13:
        face = Face.from_aspect(lens.aspect)
    views = np.stack(
        [crop.extract_view(ImagePyramid(frame.stamp, frame.grey), face) for frame in video]
    )
    hands, half_size = video.hands.astype(np.float32), [lens.aspect / 2, 0.5]
    is_outside: Array = np.asarray((np.abs(hands[..., :2] - half_size) > half_size).any(-1))
    for axis, (center, ticks) in enumerate([(face.x, crop.across), (face.y, crop.down)]):
        fractions = (np.arange(len(ticks)) + 0.5) / len(ticks)
        hands[..., axis] = np.interp((hands[..., axis] - center) / face.width, ticks, fractions)
    hands[is_outside, :2] = -1
    classes = compute_target_classes(times, scene.operator.annotations, info.labels)
    for mark in scene.operator.annotations:
        stroke = (mark.start <= times) & (times <= max(mark.complete, mark.start + 0.3))
        # An invisible gesture as a target would be label noise.
        if mark.label != NONE and not _is_hand_visible(views, hands[:, mark.side, :2], stroke):
            classes[(classes > 0) & (times > mark.start) & (times < mark.end + 0.3)] = UNSCORED
    return CameraExample(views, classes, hands)


def _is_hand_visible(views: Array, positions: Array, frame_mask: Array) -> bool:
    """Return whether the hand is in the image, with contrast, in 35 % of the masked frames."""
    visible_count = 0
    for frame in np.flatnonzero(frame_mask & (positions[:, 0] >= 0)):
        column, row = np.maximum(positions[frame] * views.shape[:0:-1] - 4, 0).astype(int)
        patch = views[:, row : row + 9, column : column + 9].astype(np.float32)
        changes = np.abs(patch - patch[frame]).mean((1, 2))
        visible_count += np.quantile(changes, 0.8) > 3 + 0.04 * patch[frame].mean()
    return bool(visible_count >= 0.35 * frame_mask.sum())


def augment_example(rng: Rng, example: CameraExample, labels: Sequence[str]) -> CameraExample:
    """Return `example` with random repeated frames, blur, tone curve, shift and mirroring."""
    views, classes = example.views, example.classes
    hands = np.full((len(views), 2, 4), np.nan, "f4") if example.hands is None else example.hands
    if rng.random() < 0.1:  # in dim light a webcam sends some frames twice
        steps = np.arange(len(views))
        sources = np.maximum(steps - (rng.random(len(steps)) < rng.uniform(0.1, 0.4)), 0)
        views, hands = views[sources], hands[sources]
    if rng.random() < 0.15:  # so that the network uses motion, and not only the fingers
        blurred = cv2.GaussianBlur(views.reshape(-1, views.shape[2]), (5, 5), rng.uniform(0.5, 1.1))
        views = np.where(views == OUTSIDE, views, blurred.reshape(views.shape))
    levels = np.linspace(0, 1, 256) ** log_uniform(rng, 0.7, 1.4)
    if rng.random() < 0.15:
        levels = 1 - 0.9 * levels
    tones = np.maximum(255 * rng.uniform(0.6, 1) * levels, OUTSIDE + 1).astype(np.uint8)
    tones[OUTSIDE] = OUTSIDE
    views = cv2.LUT(views.reshape(len(views), -1), tones).reshape(views.shape)
    dy, dx = rng.integers(-3, 4, 2)
    rows, columns = example.views.shape[1:]
    views = np.pad(views, ((0, 0), (3, 3), (3, 3)))[:, 3 - dy :, 3 - dx :][:, :rows, :columns]
    hands = hands + np.array([dx / columns, dy / rows, 0, 0], "f4")
    # The mirror image of a recorded, user-defined gesture has no known label.
    if example.hands is not None and rng.random() < 0.5:
        mirrored = np.array(get_mirrored_classes(labels))
        views, hands[..., 0] = views[..., ::-1], 1 - hands[..., 0]
        classes = np.where(classes == UNSCORED, UNSCORED, mirrored[np.maximum(classes, 0)])
    return CameraExample(views, classes, hands)


def compute_differences(views: Array, rate_hz: float) -> Tensor:
    """Return the network's input (clips, time, 3, rows, columns), as the recognizer computes it."""
    clips, time, rows, columns = views.shape
    result = torch.empty(clips, time, rows, columns, 3).permute(0, 1, 4, 2, 3)
    differencer = Differencer(views[:, 0], rate_hz)
    for step in range(time):
        result[:, step] = torch.from_numpy(differencer.step(views[:, step]))
    return result


def collate_examples(examples: Sequence[CameraExample], rate_hz: float) -> list[Tensor]:
    """Return differences, classes and hands. A short example repeats its last view, unscored."""
    steps = np.arange(max(len(example.views) for example in examples))
    views, classes, hands = [], [], []
    for example in examples:
        sources = np.minimum(steps, len(example.views) - 1)
        views.append(example.views[sources])
        classes.append(np.where(steps == sources, example.classes[sources], UNSCORED))
        hands.append(np.asarray(example.hands)[sources])
    targets = (torch.from_numpy(np.stack(arrays)) for arrays in (classes, hands))
    return [compute_differences(np.stack(views), rate_hz), *targets]
