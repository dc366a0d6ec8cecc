"""The native wire format; docs/firmware.md specifies it."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from tofgesture_ros.bridge.parser import Parser
from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.ring.frame import ZONES

SYNC = b"\xd5\x47"
VERSION = 1
FRAME_PACKET, HEALTH_PACKET, FEEDBACK_PACKET = 1, 2, 3
MAX_PAYLOAD = 255
GESTURE_CODES = {"stop": 1, "come_here": 2, "spin": 3}
OTHER_GESTURE = 4
RESET_CAUSES = {1: "power-on or brown-out", 2: "watchdog"}
STARTING = 0
SENSOR_FAULTS = {
    STARTING: "starting; a bridge takes up to 30 s to start its sensors",
    2: "it does not answer on the bridge's I2C bus; check its wires, LPn and power",
    3: "it answers the bridge but does not range; check its power and the bus's pull-ups",
}
"""By the state in a health packet; state 1 is ranging."""

_HEADER = struct.Struct("<2sBBH")  # sync, version, kind, payload length
_FRAME_HEAD = struct.Struct("<BHI")  # sensor, counter, device microseconds
_HEALTH_HEAD = struct.Struct("<IHBB")  # uptime in seconds, packets unsent, reset cause, sensors
_SENSOR_REPORT = struct.Struct("<BBH")
_FEEDBACK = struct.Struct("<BB")  # sensor, gesture code
_CRC = struct.Struct("<I")
_FRAME_PAYLOAD = _FRAME_HEAD.size + 3 * ZONES


class SensorReport(NamedTuple):
    """One sensor's entry in a health packet."""

    state: int
    starts: int
    errors: int


class BridgeReport(NamedTuple):
    """The content of a health packet."""

    uptime_s: int
    unsent: int
    reset_cause: str
    sensors: list[SensorReport]


def encode_packet(kind: int, payload: bytes, version: int = VERSION) -> bytes:
    """Wrap a payload in a header and a CRC."""
    body = _HEADER.pack(SYNC, version, kind, len(payload)) + payload
    return body + _encode_crc(body)


def encode_reading(reading: Reading) -> bytes:
    """Return the packet that a bridge sends for one sensor's frame."""
    head = _FRAME_HEAD.pack(
        reading.sensor, (reading.counter or 0) % 2**16, (reading.device_us or 0) % 2**32
    )
    zones = reading.distances_mm.astype("<i2").tobytes() + reading.statuses.astype("u1").tobytes()
    return encode_packet(FRAME_PACKET, head + zones)


def encode_feedback(sensor: int, label: str) -> bytes:
    """Return the packet that tells a bridge which of its sensors faced a gesture."""
    code = GESTURE_CODES.get(label, OTHER_GESTURE)
    return encode_packet(FEEDBACK_PACKET, _FEEDBACK.pack(sensor, code))


class PacketParser(Parser):
    """Extracts the intact packets, and buffers at most one partial packet."""

    def __init__(self) -> None:
        super().__init__()
        self.report: BridgeReport | None = None
        """The latest health packet."""

    def feed(self, chunk: bytes) -> list[Reading]:
        """Return the readings that `chunk` completes."""
        data, readings, offset = self._buffer + chunk, [], 0
        while (start := data.find(SYNC, offset)) >= 0 and start + _HEADER.size <= len(data):
            _, version, kind, length = _HEADER.unpack_from(data, start)
            end = start + _HEADER.size + length
            if length <= MAX_PAYLOAD and end + _CRC.size > len(data):
                break
            if length > MAX_PAYLOAD or not data.startswith(_encode_crc(data[start:end]), end):
                self.corrupt_count += 1
                offset = start + 1
                continue
            offset = end + _CRC.size
            if version != VERSION:
                self.error_message = f"the bridge speaks protocol {version}; upgrade tofgesture"
            elif kind == FRAME_PACKET and length >= _FRAME_PAYLOAD:
                readings.append(_decode_reading(data[end - length : end]))
            elif kind == HEALTH_PACKET and length >= _HEALTH_HEAD.size:
                self.report = _decode_report(data[end - length : end])
        self._buffer = data[start if start >= 0 else max(offset, len(data) - 1) :]
        return readings


def _encode_crc(data: bytes) -> bytes:
    return _CRC.pack(zlib.crc32(data))


def _decode_reading(payload: bytes) -> Reading:
    sensor, counter, device_us = _FRAME_HEAD.unpack_from(payload)
    distances = np.frombuffer(payload, "<i2", ZONES, _FRAME_HEAD.size)
    statuses = np.frombuffer(payload, "u1", ZONES, _FRAME_HEAD.size + 2 * ZONES)
    return Reading(sensor, distances, statuses, counter, device_us)


def _decode_report(payload: bytes) -> BridgeReport:
    uptime_s, unsent, cause, count = _HEALTH_HEAD.unpack_from(payload)
    size = _SENSOR_REPORT.size
    offsets = range(_HEALTH_HEAD.size, len(payload) - size + 1, size)[:count]
    sensors = [SensorReport(*_SENSOR_REPORT.unpack_from(payload, offset)) for offset in offsets]
    return BridgeReport(uptime_s, unsent, RESET_CAUSES.get(cause, "other"), sensors)
