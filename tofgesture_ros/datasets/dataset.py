"""Loads a data set: its takes, and a bounded cache of their frames and gesture intervals."""

import argparse
import collections
import math
from pathlib import Path
from typing import NamedTuple

from tofgesture_ros.camera.crop import Crop
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.parameters import NodeParameters
from tofgesture_ros.core.types import CAMERA, RING, SOURCES, STOP
from tofgesture_ros.datasets.discovery import RecordingLoader, find_takes
from tofgesture_ros.datasets.segmentation import GestureInterval, find_gesture_interval
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.datasets.track import Cropper, Track, build_ring_track
from tofgesture_ros.events.event import NONE
from tofgesture_ros.models.model_file import Model, load_model
from tofgesture_ros.pipeline import Pipeline
from tofgesture_ros.recordings.bags.reader import TopicChoice
from tofgesture_ros.recordings.labels import normalize_label
from tofgesture_ros.recordings.recording import prefix_errors

MAX_CACHE_BYTES = 256 * 2**20
_LABEL_MARGIN_S, _MIN_OVERLAP_S, _MAX_UNTIMED_S = 1.5, 0.25, 30.0


class LoadedTake(NamedTuple):
    """A take's frames, and the label and interval of each gesture found in them."""

    track: Track
    gestures: list[tuple[str, GestureInterval]]
    undetected_gestures: list[tuple[str, GestureInterval]]
    """The gestures in which no hand was detected, each with its whole labelled interval."""


class TakeCache:
    """An LRU cache of at most `MAX_CACHE_BYTES` of frames, plus the latest take."""

    def __init__(self, loader: RecordingLoader, cropper: Cropper | None = None) -> None:
        """`cropper` is required for camera takes."""
        self.open, self._cropper = loader, cropper
        self.paths_without_hand: set[Path] = set()
        """The takes loaded so far that have `undetected_gestures`."""
        self._entries: collections.OrderedDict[Take, LoadedTake] = collections.OrderedDict()
        self._byte_count = 0

    def load(self, take: Take) -> LoadedTake:
        """Return the cached take, or read and segment it. Raises `UserError`."""
        if take not in self._entries:
            while self._byte_count > MAX_CACHE_BYTES:
                self._byte_count -= self._entries.popitem(last=False)[1].track.frames.nbytes
            self._entries[take] = loaded = _segment_take(take, self._read_track(take))
            self._byte_count += loaded.track.frames.nbytes
            if loaded.undetected_gestures:
                self.paths_without_hand.add(take.path)
        self._entries.move_to_end(take)
        return self._entries[take]

    def _read_track(self, take: Take) -> Track:
        with self.open(take.path) as recording, prefix_errors(take.path):
            if take.sensor == RING or not self._cropper:
                track = build_ring_track(recording.read_samples(), self.open.geometry)
            else:
                track = self._cropper.build_track(recording.read_samples())
            if recording.damage:
                raise UserError(f"{take.path} is damaged ({recording.damage[0]}); remove it")
        return track


class Dataset(NamedTuple):
    """Takes of one sensor, and the model that the parameters select for that sensor."""

    takes: list[Take]
    cache: TakeCache
    model: Model


def load_dataset(
    arguments: argparse.Namespace, parameters: NodeParameters, crop: Crop | None = None
) -> Dataset:
    """Find the takes in `arguments.data`, filter them by `arguments.labels`, and print counts.

    Camera takes are cropped by `crop`, or else to the model's input. Raises `UserError`.
    """
    pipeline = Pipeline(parameters)
    paths = {RING: pipeline.ring_settings.model, CAMERA: pipeline.camera_settings.model}
    models = {sensor: load_model(paths[sensor], sensor) for sensor in SOURCES}
    known = [label for model in models.values() for label in model.info.labels]
    topics = TopicChoice(arguments.ring_topic, arguments.camera_topic)
    loader = RecordingLoader(arguments.fps, pipeline.geometry, topics)
    takes = find_takes(arguments.data, loader, known)
    sensor = takes[0].sensor
    if arguments.model and (model_sensor := load_model(arguments.model).info.sensor) != sensor:
        raise UserError(
            f"{arguments.model} is a {model_sensor} model and the takes are from a {sensor}; "
            "omit --model, or give takes of its sensor"
        )
    if arguments.labels:
        takes = _filter_takes(takes, arguments.labels, known)
    counts = collections.Counter(label for take in takes for label in take.labels)
    summary = ", ".join(f"{label} {count}" for label, count in sorted(counts.items()))
    print(f"{len(takes)} {sensor} takes: {summary}.", flush=True)
    info, cropper = models[sensor].info, None
    if sensor == CAMERA:
        crop = crop or Crop(info.geometry["rows"], info.geometry["columns"])
        cropper = Cropper(crop, info.rate_hz, pipeline.camera_settings)
    return Dataset(takes, TakeCache(loader, cropper), models[sensor])


def _filter_takes(takes: list[Take], names: list[str], known: list[str]) -> list[Take]:
    present = sorted({label for take in takes for label in take.labels})
    selected = [normalize_label(name, [*known, *present]) for name in names]
    if missing := {*selected} - {*present, NONE}:
        raise UserError(f"no take is labelled {min(missing)}; choose among: {', '.join(present)}")
    return [take.filter_labels([*selected, STOP]) for take in takes]


def _segment_take(take: Take, track: Track) -> LoadedTake:
    loaded, labels = LoadedTake(track, [], []), take.timed_labels
    if take.label != NONE:
        if (duration := float(track.times[-1])) > _MAX_UNTIMED_S:
            raise UserError(
                f"{take.path} is over {_MAX_UNTIMED_S:g} s, too long for one {take.label}; "
                "give the time of each gesture in NAME.labels.csv beside it"
            )
        if interval := find_gesture_interval(track):
            loaded.gestures.append((take.label, interval))
        else:
            loaded.undetected_gestures.append((take.label, GestureInterval(0, duration)))
    for index, label in enumerate(labels):
        previous_end = labels[index - 1].end if index else 0.0
        next_start = labels[index + 1].start if index + 1 < len(labels) else math.inf
        start = max(label.start - _LABEL_MARGIN_S, min(previous_end, label.start))
        end = min(label.end + _LABEL_MARGIN_S, max(next_start, label.end))
        if interval := find_gesture_interval(track.slice_times(start, end)):
            start, end = max(label.start, interval.start), min(label.end, interval.end)
        if interval and end - start > _MIN_OVERLAP_S:
            loaded.gestures.append((label.name, GestureInterval(start, end, interval.hand)))
        else:
            loaded.undetected_gestures.append((label.name, GestureInterval(label.start, label.end)))
    return loaded
