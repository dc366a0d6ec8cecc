"""One storage file of a bag: MCAP or sqlite3, optionally compressed or damaged."""

import collections
import contextlib
import functools
import io
import shutil
import sqlite3
import struct
import sys
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame
from rosbags.rosbag2 import Reader
from rosbags.typesys import Stores, get_typestore

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
STRING = "std_msgs/msg/String"
STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")

_MCAP_MAGIC, _ZSTD_MAGIC = b"\x89MCAP0\r\n", b"\x28\xb5\x2f\xfd"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_MAX_RECORD_BYTES = 2**28
_DECOMPRESSORS = {"zstd": zstd.ZstdDecompressor, "lz4": lz4.frame.LZ4FrameDecompressor}
_JOINED_TABLES = "messages CROSS JOIN topics ON topics.id = topic_id"
# What corrupt bytes raise in the two scanners. lz4 raises RuntimeError.
_DATA_ERRORS = (EOFError, ValueError, RuntimeError, struct.error, sqlite3.Error, zstd.ZstdError)


class SerializedMessage(NamedTuple):
    """One message as CDR, with the time at which it was recorded."""

    topic: str
    nanoseconds: int
    data: bytes


@functools.cache
def load_typestore() -> Any:
    """Return the standard types, which all distros share. Humble's bags store no definitions."""
    return get_typestore(Stores.ROS2_HUMBLE)


class StorageFile:
    """Holds no file descriptor between reads, so that a bag may have any number of files."""

    def __init__(self, path: Path, temporary_directory: Path) -> None:
        """`temporary_directory` must be empty. Raises `OSError`."""
        self.name, self.is_intact = path.name, True
        self.types: dict[str, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        self._channels: dict[int, str] = {}
        self._is_mcap = path.name.lower().endswith((".mcap", ".mcap.zstd"))
        self._path = temporary_directory / ("data.mcap" if self._is_mcap else "data.db3")
        self._stage_file(path)
        self._is_indexed = self._read_mcap_summary() if self._is_mcap else self._count_rows()
        if not self._is_indexed:
            self.counts.update(message.topic for message in self._scan_file(None))

    def read_messages(self, topics: Collection[str], seek: bool) -> Iterator[SerializedMessage]:
        """Yield the readable messages on `topics` in write order.

        With `seek`, an MCAP index is used to skip other topics' chunks, and the order is undefined.
        """
        if not (expected_count := sum(self.counts[topic] for topic in topics)):
            return
        count, seek = 0, seek and self._is_mcap and self._is_indexed
        for message in (self._seek_mcap if seek else self._scan_file)(topics):
            # A storage file does not declare per-message compression, but CDR starts with 0.
            if message.data.startswith(_ZSTD_MAGIC):
                with contextlib.suppress(zstd.ZstdError):  # deserialization reports it
                    message = message._replace(data=zstd.decompress(message.data))
            count += 1
            yield message
        self.is_intact &= count >= expected_count

    def _stage_file(self, path: Path) -> None:
        """Decompress, copy or link `path` to `_path`. The original is never modified."""
        path.open("rb").close()  # a permission error is not damage
        log = path.with_name(f"{path.name}-wal")
        if path.suffix.lower() == ".zstd":
            with zstd.open(path) as source, self._path.open("wb") as target, self._catch_damage():
                while block := source.read1(2**16):
                    target.write(block)
        elif log.is_file() and log.stat().st_size:
            # A killed recorder's last messages are in the write-ahead log.
            shutil.copyfile(path, self._path)
            shutil.copyfile(log, f"{self._path}-wal")
            self.is_intact = False
            with self._catch_damage(), contextlib.closing(sqlite3.connect(self._path)) as database:
                database.execute("PRAGMA wal_checkpoint")
        else:
            self._path.symlink_to(path.resolve())

    @contextlib.contextmanager
    def _catch_damage(self) -> Iterator[None]:
        try:
            yield
        except _DATA_ERRORS:
            self.is_intact = False

    def _scan_file(self, topics: Collection[str] | None) -> Iterator[SerializedMessage]:
        """Yield the messages on `topics` (None: all) until the file ends, and fill `types`."""
        with self._catch_damage():
            messages = self._scan_mcap() if self._is_mcap else self._scan_sqlite(topics)
            yield from (message for message in messages if not topics or message.topic in topics)

    # On corrupt input rosbags raises errors of many types, its YAML parser's among them. No error
    # of rosbags marks the file as damaged: the caller falls back to `_scan_mcap`, which decides.
    def _read_mcap_summary(self) -> bool:
        with contextlib.suppress(Exception), Reader(self._path) as reader:
            for connection in reader.connections:
                self.types[connection.topic] = connection.msgtype
                self._channels[connection.id] = connection.topic
                self.counts[connection.topic] += connection.msgcount
        return self.counts.total() > 0

    def _seek_mcap(self, topics: Collection[str]) -> Iterator[SerializedMessage]:
        hashes = []
        with contextlib.suppress(Exception), Reader(self._path) as reader:
            connections = [item for item in reader.connections if item.topic in topics]
            for connection, time, data in reader.messages(connections):
                hashes.append(hash(message := SerializedMessage(connection.topic, time, data)))
                yield message
        if len(hashes) < sum(self.counts[topic] for topic in topics):
            yielded = set(hashes)
            yield from (item for item in self._scan_file(topics) if hash(item) not in yielded)

    # Hand-written because the `mcap` package (1.7) discards the whole of a truncated chunk, which
    # is 20 s of a ten-sensor ring or all of a short bag. On other damage the two performed equally.
    def _scan_mcap(self) -> Iterator[SerializedMessage]:
        schemas: dict[int, str] = {}
        channels = dict(self._channels)  # the summary replaces definitions in a corrupt chunk
        with self._path.open("rb") as file:
            if file.read(len(_MCAP_MAGIC)) != _MCAP_MAGIC:
                raise ValueError("invalid MCAP magic")
            for opcode, body in self._read_records(file):
                if opcode == _MESSAGE:
                    channel_id, _, time, _ = struct.unpack_from("<HIQQ", body)
                    if channel_id in channels:
                        yield SerializedMessage(channels[channel_id], time, body[22:])
                    else:
                        self.is_intact = False
                elif opcode == _SCHEMA:
                    schemas[int.from_bytes(body[:2], "little")] = _unpack_string(body, 2)
                elif opcode == _CHANNEL:
                    channel_id, schema_id = struct.unpack_from("<HH", body)
                    channels[channel_id] = topic = _unpack_string(body, 4)
                    self.types[topic] = schemas.get(schema_id) or self.types.get(topic, "")
                elif opcode == _FOOTER and file.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC:
                    return
        raise EOFError

    def _read_records(self, file: BinaryIO, in_chunk: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield each complete record, also from a truncated chunk. Skip a corrupt chunk."""
        while len(prefix := file.read(9)) == 9:
            opcode, size = struct.unpack("<BQ", prefix)
            if not opcode or size > _MAX_RECORD_BYTES:
                raise ValueError(f"invalid MCAP record (opcode={opcode}, size={size})")
            body = file.read(size)
            if opcode == _CHUNK and not in_chunk:
                with self._catch_damage():
                    yield from self._read_records(_open_chunk(body, len(body) == size), True)
            if len(body) < size:
                raise EOFError
            yield opcode, body

    def _connect_database(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(f"{self._path.as_uri()}?immutable=1", uri=True))

    def _count_rows(self) -> bool:
        """Fill `types` and `counts`. Return False if the database is truncated or corrupt."""
        with self._catch_damage(), self._connect_database() as database:
            if self._path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise EOFError
            query = f"SELECT name, type, count(*) FROM {_JOINED_TABLES} GROUP BY name"
            for topic, message_type, count in database.execute(query).fetchall():
                self.types[str(topic)], self.counts[str(topic)] = message_type, count
            # SQLite answers this from the timestamp index, which still lists any lost rows.
            (indexed_count,) = database.execute("SELECT count(*) FROM messages").fetchone()
            self.is_intact &= indexed_count == self.counts.total()
            return True
        return False

    def _scan_sqlite(self, topics: Collection[str] | None) -> Iterator[SerializedMessage]:
        query = f"SELECT name, type, timestamp, data FROM {_JOINED_TABLES}"
        names = list(topics) if topics and self._is_indexed else []
        query += f" WHERE name IN ({','.join('?' * len(names))})" if names else ""
        with self._connect_database() as database:
            database.execute("PRAGMA writable_schema=ON")  # accepts a truncated file
            # Lag by one row, since SQLite fills the missing part of a truncated page with zeros.
            previous = None
            rows = database.execute(f"{query} ORDER BY messages.id", names)
            for topic, message_type, time, data in rows:
                if previous:
                    yield previous
                if not (isinstance(time, int) and isinstance(data, bytes)):
                    raise ValueError("invalid column types in the messages table")
                self.types[str(topic)] = message_type
                previous = SerializedMessage(str(topic), time, data)
            if previous and self._is_indexed:
                yield previous


def _open_chunk(chunk: bytes, is_complete: bool) -> BinaryIO:
    (checksum,) = struct.unpack_from("<I", chunk, 24)
    compression = _unpack_string(chunk, 28)
    data = chunk[40 + len(compression) :]
    if compression in _DECOMPRESSORS:
        data = _DECOMPRESSORS[compression]().decompress(data, _MAX_RECORD_BYTES)
    elif compression:
        raise ValueError(f"unknown chunk compression {compression!r}")
    if is_complete and checksum and zlib.crc32(data) != checksum:
        raise ValueError("chunk checksum mismatch")
    return io.BytesIO(data)


def _unpack_string(record: bytes, offset: int) -> str:
    (size,) = struct.unpack_from("<I", record, offset)
    return record[offset + 4 : offset + 4 + size].decode()
