"""`tofgesture simulate`: labelled recordings of random people and rooms."""

import argparse
import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tofgesture_ros.camera.frame import CameraFrame
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.events.event import NONE
from tofgesture_ros.recordings.arguments import create_range_parser
from tofgesture_ros.recordings.bags.writer import STORAGE_PLUGINS, BagWriter
from tofgesture_ros.recordings.ground_truth import get_label_path
from tofgesture_ros.recordings.label_csv import write_label_csv
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.recordings.ring_csv import write_ring_csv
from tofgesture_ros.ring.frame import RATE_HZ, RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.motion.actor import Annotation
from tofgesture_ros.simulation.ring.scenarios import SCENE_S, USER, render_random_scene

_CSV = "csv"
_CAMERA_FPS, _CAMERA_ROWS = 12, 240


class _SimulatedScene(NamedTuple):
    frames: Iterable[RingFrame | CameraFrame]
    annotations: list[Annotation]
    geometry: RingGeometry | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the verb's arguments."""
    parser.add_argument("directory", type=Path, help="output directory; never overwrites")
    parser.add_argument(
        "--scenes", type=create_range_parser(int, 1, 100_000), default=5, help="24 s each"
    )
    parser.add_argument(
        "--sensors", type=create_range_parser(int, 1, 10), default=10, help="in the ring"
    )
    parser.add_argument("--camera", action="store_true", help="a camera's images, not a ring's")
    parser.add_argument("--seed", type=create_range_parser(int, 0), default=0)
    parser.add_argument("--no-gestures", action="store_true", help="background activity only")
    parser.add_argument(
        "--format",
        choices=[*STORAGE_PLUGINS, _CSV],
        default="mcap",
        help="a bag's storage (default: mcap), or a ring CSV with a label file",
    )


def run(arguments: argparse.Namespace) -> int:
    """Write the bags `scene_N`, or `scene_N.csv` with `scene_N.labels.csv`."""
    as_csv = arguments.format == _CSV
    if as_csv and arguments.camera:
        raise UserError("a CSV cannot hold images; leave out --format csv")
    names = (f"scene_{index:03}{'.csv' * as_csv}" for index in range(arguments.scenes))
    paths = [arguments.directory / name for name in names]
    # A bag and a CSV of one name would share a label file.
    conflicts = (
        path.with_suffix(suffix) for path in paths for suffix in ("", ".csv", ".labels.csv")
    )
    if existing := next(filter(Path.exists, conflicts), None):
        raise UserError(f"{existing} exists already; choose another directory")
    for index, path in enumerate(paths):
        scene = (_render_camera_scene if arguments.camera else _render_ring_scene)(arguments, index)
        labels = sorted(
            Label(act.start, min(act.end, SCENE_S), act.label)
            for act in scene.annotations
            if act.label != NONE and act.start < SCENE_S
        )
        if as_csv:
            _write_csv(path, scene, labels)
        else:
            _write_bag(path, arguments.format, scene, labels)
        print(f"{path}: {', '.join(label.name for label in labels) or 'no gestures'}")
    return 0


def _render_ring_scene(arguments: argparse.Namespace, index: int) -> _SimulatedScene:
    recording = render_random_scene(
        USER, index, not arguments.no_gestures, arguments.sensors, arguments.seed
    )
    frames = (dataclasses.replace(frame, frame_id="tof_ring") for frame in recording.frames())
    return _SimulatedScene(
        frames, [truth.mark for truth in recording.gestures], recording.scene.geometry
    )


def _render_camera_scene(arguments: argparse.Namespace, index: int) -> _SimulatedScene:
    from tofgesture_ros.simulation.camera import scene as camera  # imports OpenCV

    rng = np.random.default_rng([arguments.seed, index, *b"simulate"])
    scene = camera.build_random_scene(rng, SCENE_S, 0 if arguments.no_gestures else 0.5)
    video = camera.RenderedVideo(rng, scene, np.arange(0, SCENE_S, 1 / _CAMERA_FPS), _CAMERA_ROWS)
    frames = (dataclasses.replace(frame, frame_id="camera") for frame in video)
    return _SimulatedScene(frames, [act for actor, _ in scene.people for act in actor.annotations])


def _write_bag(path: Path, storage: str, scene: _SimulatedScene, labels: list[Label]) -> None:
    with BagWriter(path, storage) as bag:
        for index, frame in enumerate(scene.frames):
            if scene.geometry and index % RATE_HZ == 0:  # repeated, for late subscribers
                bag.write_info(scene.geometry, frame.stamp)
            bag.write_frame(frame)
        for label in labels or [Label(0, SCENE_S, NONE)]:
            bag.write_label(label)


def _write_csv(path: Path, scene: _SimulatedScene, labels: list[Label]) -> None:
    frames = (frame for frame in scene.frames if isinstance(frame, RingFrame))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_ring_csv(path, frames, scene.geometry or RingGeometry())
        write_label_csv(get_label_path(path), labels)
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}; choose another directory"
        ) from error
