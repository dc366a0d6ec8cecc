"""Reads a bag's storage files as one message stream, and finds its sensor topics."""

import collections
import contextlib
import dataclasses
import itertools
import re
import struct
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml
from rosbags.serde import SerdeError

from tofgesture_ros.camera.source import DEBUG_TOPIC
from tofgesture_ros.core import topics
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.types import CAMERA, RING, SOURCES
from tofgesture_ros.recordings.bags.storage import (
    COMPRESSED_IMAGE,
    IMAGE,
    STORAGE_SUFFIXES,
    SerializedMessage,
    StorageFile,
    load_typestore,
)
from tofgesture_ros.recordings.recording import pad_numbers
from tofgesture_ros.ring.frame import SIDE

METADATA = "metadata.yaml"
OFF = "off"
_METADATA_ERRORS = (FileNotFoundError, yaml.YAMLError, KeyError, TypeError, ValueError)
_VOTE_COUNT = 25
_DEPTH_ENCODINGS = ("16UC1", "32FC1", "compressedDepth")


@dataclasses.dataclass(frozen=True)
class TopicChoice:
    """The topic of each sensor: a name, `off`, or empty to select the only candidate."""

    ring: str = ""
    camera: str = ""
    option_names: tuple[str, str] = ("--ring-topic ", "--camera-topic ")
    """The command-line prefix of each value, for error messages."""


def is_bag(path: Path) -> bool:
    """Whether `path` is a bag's directory, its metadata file or one of its storage files."""
    if path.is_dir():
        return (path / METADATA).exists() or bool(_list_storage_files(path))
    return path.name == METADATA or path.name.lower().endswith(STORAGE_SUFFIXES)


class BagReader:
    """Reads all readable messages, and records the data losses in `damage`."""

    def __init__(self, path: Path, temporary_directory: str) -> None:
        """Compressed files are unpacked in `temporary_directory`. Raises `UserError`."""
        self.path = path.parent if path.name == METADATA else path
        self._losses: list[str] = []
        self._undecodable: set[tuple[str, int]] = set()
        try:
            paths, expected_count, self.metadata_start_ns = self._read_metadata()
            paths.sort(key=pad_numbers)
            self._files = [
                StorageFile(path, Path(tempfile.mkdtemp(dir=temporary_directory)))
                for path in paths
                if path.exists() or path == self.path
            ]
        except OSError as error:
            raise UserError(
                f"cannot read {error.filename or self.path}: {error.strerror}; check the path and "
                "its permissions, and that TMPDIR has space to decompress the bag"
            ) from error
        if not (count := sum(file.counts.total() for file in self._files)):
            cause = "; ".join(self.damage) or "it is empty"
            raise UserError(f"{self.path} has no readable messages ({cause}); copy or record again")
        self.lacks_first_file = not (paths[0].exists() and self._files[0].counts.total())
        self.types = {topic: file.types[topic] for file in self._files for topic in +file.counts}
        """The message type of each topic that has messages."""
        if count < expected_count and not self.damage:
            self._losses.append(f"it has {count} of the {expected_count} messages in {METADATA}")

    @property
    def damage(self) -> list[str]:
        """A description of each data loss detected so far; reading may detect more."""
        files = [f"{file.name} is cut off or damaged" for file in self._files if not file.is_intact]
        count = len(self._undecodable)
        return self._losses + files + ([f"{count} message(s) cannot be decoded"] if count else [])

    def scan_messages(self, topics: Collection[str]) -> Iterator[SerializedMessage]:
        """Yield the messages on `topics` in write order, which a clock step does not affect."""
        for file in self._files:
            yield from file.read_messages(topics, seek=False)

    def read_topic(self, topic: str) -> Iterator[Any]:
        """Yield the valid messages on `topic`, deserialized and in undefined order."""
        for file in self._files:
            yield from filter(None, map(self.deserialize, file.read_messages([topic], seek=True)))

    def deserialize(self, message: SerializedMessage) -> Any:
        """Return the message object, or None if the data is corrupt."""
        try:
            return load_typestore().deserialize_cdr(message.data, self.types[message.topic])
        except (SerdeError, struct.error, ValueError, IndexError):
            self.mark_undecodable(message)
            return None

    def mark_undecodable(self, message: SerializedMessage) -> None:
        """Count `message` as damage, once regardless of how often it is read."""
        self._undecodable.add((message.topic, message.nanoseconds))

    def _read_metadata(self) -> tuple[list[Path], int, int | None]:
        """Return the storage files, the message count and the start time in nanoseconds."""
        if not self.path.is_dir():
            return [self.path], 0, None
        with contextlib.suppress(*_METADATA_ERRORS):
            document = yaml.safe_load((self.path / METADATA).read_bytes())
            info = document["rosbag2_bagfile_information"]
            paths = [self.path / Path(name).name for name in info["relative_file_paths"]]
            count = int(info["message_count"])
            start = int(info["starting_time"]["nanoseconds_since_epoch"])
            self._losses += [f"{path.name} is missing" for path in paths if not path.exists()]
            return paths, count, start
        paths = _list_storage_files(self.path)
        parts = {_parse_file_name(path) for path in paths}
        if len({name for name, _ in parts}) > 1 or len(parts) < len(paths):
            raise UserError(f"{self.path} contains several bags' files; list them individually")
        self._losses.append(f"{METADATA} is missing or damaged, as after a killed recorder")
        return paths, 0, None


def _parse_file_name(file: Path) -> tuple[str, str]:
    """Return NAME and INDEX from `NAME_INDEX.mcap`, or a newer rosbag2's `INDEX_NAME_TIME.mcap`."""
    stem = re.sub(r"(\.\w+){1,2}$", "", file.name)
    if match := re.fullmatch(r"(\d+)_(.*)_\d{4}(?:[_-]\d\d){5}", stem):
        return match[2], match[1]
    name = re.sub(r"_\d+$", "", stem)
    return name, stem.removeprefix(name)


def _list_storage_files(directory: Path) -> list[Path]:
    """Omit a compressed file whose decompressed copy is also present."""
    return [
        path
        for path in sorted(directory.iterdir())
        if path.name.lower().endswith(STORAGE_SUFFIXES)
        and not path.name.startswith(".")
        and not (path.suffix == ".zstd" and path.with_suffix("").exists())
    ]


def select_sensor_topics(bag: BagReader, choice: TopicChoice) -> dict[str, str]:
    """Return the topic of each sensor type, identified by message content. Raises `UserError`."""
    sensor_types = {
        topic: _classify_topic(bag, topic)
        for topic, message_type in sorted(bag.types.items())
        if message_type in (IMAGE, COMPRESSED_IMAGE) and DEBUG_TOPIC not in topic
    }
    selected = {}
    for source, option in zip(SOURCES, choice.option_names, strict=True):
        candidates = [topic for topic in sensor_types if sensor_types[topic] == source]
        names = ", ".join(candidates)
        if (requested := getattr(choice, source)) == OFF:
            continue
        if requested:
            candidates = [topic for topic in candidates if topic.strip("/") == requested.strip("/")]
            if not candidates:
                remedy = f"choose one of: {names}" if names else f"omit {option.strip()}"
                raise UserError(f"{bag.path} has no {source} topic {requested}; {remedy}")
        if len(candidates) > 1:
            raise UserError(
                f"{bag.path} has several {source} topics: {names}; "
                f"choose with {option}TOPIC, or {option}{OFF} for none"
            )
        if candidates:
            selected[source] = candidates[0]
    if not selected:
        raise UserError(
            f"{bag.path} has no ring frames or camera images to read among its topics "
            f"({', '.join(sorted(bag.types))}); record {topics.FRAMES} or an image topic"
        )
    return selected


def _classify_topic(bag: BagReader, topic: str) -> str | None:
    """Return the sensor type by majority vote: a driver's first messages may be malformed."""
    images = (image for image in bag.read_topic(topic) if len(image.data))
    votes = collections.Counter(map(_classify_image, itertools.islice(images, _VOTE_COUNT)))
    return votes.most_common(1)[0][0] if votes else None


def _classify_image(image: Any) -> str | None:
    encoding = image.encoding if hasattr(image, "encoding") else image.format
    if encoding == "32FC1" and getattr(image, "height", 0) == SIDE:
        return RING
    return None if any(name in encoding for name in _DEPTH_ENCODINGS) else CAMERA
