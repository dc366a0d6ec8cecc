"""A ring model with scripted scores, and the panoramas that drive it.

Tests of logic and transport use these, so that retraining the shipped weights cannot fail them:

    model = get_model_path()  # for `ring_model:=`, `--model` or the `model` parameter
    pipeline = Pipeline({"recognizer": {"model": model}})
    events = [event for frame in create_frames(SCRIPT) for event in pipeline.step(frame)]
    assert [event.label for event in events] == SCRIPT

The model is a real ONNX file. It gives a label `SCORE` at each sensor whose marker zone has that
label's depth. The panoramas also show a hand, which passes the recogniser's motion check and palm
tracker, and sensor noise, so that the driver does not report frozen sensors. They survive every
wire format. Only the shipped palm detector still runs, on a hand that appears during a frame gap.
"""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.models.model_file import METADATA_KEY, ModelInfo
from tofgesture_ros.recordings.bags.writer import BagWriter
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.ring.frame import RATE_HZ, RingFrame, to_panorama

SCRIPT = ["come_here", "spin", "stop"]
"""The default sequence of gestures."""
SCORE, STOP_THRESHOLD, MOTION_THRESHOLD = 0.95, 0.7, 0.9
HAND_RANGE_M = 0.5
"""From the ring's centre. A moving hand deviates by up to 3 cm."""
STARTUP_FRAMES = 18
"""Idle frames before the first gesture: the ring is ready after 8, and searches for 16."""
GESTURE_FRAMES, PAUSE_FRAMES = 12, 10
HOLD_OFF_FRAMES = 40
"""Extra idle frames between a stop and the next gesture, for the arbiter's default hold-off."""

_MARKER_DEPTHS_M = {"stop": 3.0, "come_here": 3.1, "spin": 3.2, "wave": 3.3}
_WALL_M, _RING_RADIUS_M = 2.0, 0.05
_MARKER_ZONE, _HAND_ZONE = 7, 4 * 16 + 8  # flat indices into a sensor's 8 x 16 view


def write_model(path, labels=("stop", "come_here", "spin")):
    """Write a model of `labels`, which may also include `wave`, and return `path`."""
    constants = {
        "marker_zone": np.array([_MARKER_ZONE]),
        "hand_zone": np.array([_HAND_ZONE]),
        "marker_depths": np.float32([_MARKER_DEPTHS_M[label] for label in labels]),
        "tolerance": np.float32(0.02),
        "score": np.float32(SCORE),
        "zero": np.float32(0),
        "one": np.float32(1),
        "radius": np.float32(_RING_RADIUS_M),
        "range_column": np.float32([0, 0, 1, 0]),
        "elapsed_column": np.float32([0, 0, 0, 0.2]),
    }
    nodes = [
        helper.make_node("Flatten", ["depths"], ["zones"]),
        helper.make_node("Gather", ["zones", "marker_zone"], ["marker"], axis=1),
        helper.make_node("Sub", ["marker", "marker_depths"], ["difference"]),
        helper.make_node("Abs", ["difference"], ["distance"]),
        helper.make_node("Less", ["distance", "tolerance"], ["matches"]),
        helper.make_node("Where", ["matches", "score", "zero"], ["gesture_scores"]),
        helper.make_node("ReduceMax", ["gesture_scores"], ["best_score"], axes=[1]),
        helper.make_node("Sub", ["one", "best_score"], ["none_score"]),
        helper.make_node("Concat", ["none_score", "gesture_scores"], ["scores"], axis=1),
        helper.make_node("Gather", ["zones", "hand_zone"], ["hand_depth"], axis=1),
        helper.make_node("Add", ["hand_depth", "radius"], ["range"]),
        helper.make_node("Log", ["range"], ["log_range"]),
        helper.make_node("Mul", ["log_range", "range_column"], ["position"]),
        helper.make_node("Add", ["position", "elapsed_column"], ["hands"]),
    ]
    inputs = [
        helper.make_tensor_value_info("depths", TensorProto.FLOAT, ["views", 1, 8, 16]),
        helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [1, "views", 1]),
        helper.make_tensor_value_info("oldest", TensorProto.INT64, []),
    ]
    outputs = [
        helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["views", len(labels) + 1]),
        helper.make_tensor_value_info("hands", TensorProto.FLOAT, ["views", 4]),
    ]
    initializers = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "scripted", inputs, outputs, initializers)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    rules = tuple(
        Rule(label, STOP_THRESHOLD, 0.06, motion=False)
        if label == "stop"
        else Rule(label, MOTION_THRESHOLD, 0.3)
        for label in labels
    )
    geometry = {"layout": "sectors", "window": 1, "stride": 1, "hidden": 1}
    info = ModelInfo("ring", "scripted", RATE_HZ, geometry, rules)
    helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    onnx.save(model, path)
    return path


@functools.cache
def get_model_path():
    """Return the path, as a string, of a model of `SCRIPT`'s labels that lasts until exit."""
    directory = tempfile.mkdtemp(prefix="scripted_model_")
    atexit.register(shutil.rmtree, directory)
    return str(write_model(Path(directory) / "scripted.onnx"))


def create_labels(labels=SCRIPT, start=0.0, pause_frames=PAUSE_FRAMES):
    """Return the ground truth of `create_frames` with the same arguments."""
    return [
        Label(start + first / RATE_HZ, start + (first + GESTURE_FRAMES) / RATE_HZ, label)
        for first, label in zip(_get_first_frames(labels, pause_frames), labels, strict=True)
    ]


def create_panoramas(labels=SCRIPT, sensors=10, pause_frames=PAUSE_FRAMES, sensor=None):
    """Return panoramas (frames, 8, 8 x sensors) of `labels`, each followed by `pause_frames`.

    The hand is in front of `sensor`, by default `sensors // 3`. No labels give an idle scene.
    """
    first_frames = _get_first_frames(labels, pause_frames)
    end = first_frames[-1] + GESTURE_FRAMES if labels else STARTUP_FRAMES
    images = _create_idle_images(end + pause_frames, sensors)
    for first, label in zip(first_frames, labels, strict=True):
        index = sensors // 3 if sensor is None else sensor
        _draw_gesture(images[first : first + GESTURE_FRAMES, index], label)
    return to_panorama(images)


def create_held_palm(frame_count, sensors=10):
    """Return the panoramas of a stop whose palm stays up, unscored, for `frame_count` more."""
    images = _create_idle_images(STARTUP_FRAMES + GESTURE_FRAMES + frame_count, sensors)
    _draw_gesture(images[STARTUP_FRAMES:, sensors // 3], "stop")
    return to_panorama(images)


def create_frames(labels=SCRIPT, start=0.0, **options):
    """Return `create_panoramas(labels, **options)` as frames at 15 Hz, stamped from `start`."""
    panoramas = create_panoramas(labels, **options)
    return [RingFrame(start + index / RATE_HZ, image) for index, image in enumerate(panoramas)]


def write_bag(path, labels=SCRIPT, start=1_700_000_000.0, **options):
    """Write a bag of `create_frames`, with a `/gesture` that a replay must not publish."""
    with BagWriter(path) as bag:
        bag.write_text("/gesture", "recorded", start)
        for frame in create_frames(labels, start, **options):
            bag.write_frame(frame)
    return path


def _get_first_frames(labels, pause_frames):
    lengths = [GESTURE_FRAMES + pause_frames + HOLD_OFF_FRAMES * (x == "stop") for x in labels]
    return np.cumsum([STARTUP_FRAMES, *lengths])[:-1].tolist()


def _create_idle_images(frame_count, sensors):
    """A wall with whole millimetres of noise, one zone without a target and one invalid zone."""
    noise_mm = np.random.default_rng(0).integers(-9, 10, (frame_count, sensors, 8, 8))
    images = (_WALL_M + noise_mm / 1000).astype(np.float32)
    images[..., 7, :2] = np.inf, np.nan
    return images


def _draw_gesture(images, label):
    """Draw the hand into all of one sensor's `images`, and the marker into the first ones."""
    amplitude_m = 0.002 if label == "stop" else 0.03
    depths = HAND_RANGE_M - _RING_RADIUS_M + amplitude_m * np.sin(0.6 * np.arange(len(images)))
    images[:, 2:6, 2:6] = depths.round(3)[:, None, None]
    images[:GESTURE_FRAMES, 0, _MARKER_ZONE - 4] = _MARKER_DEPTHS_M[label]
