"""Links to bridges and sensors, which reconnect automatically and report their health."""

import contextlib
import math
import os
import queue
import socket
import termios
import threading

import serial

from tofgesture_ros.bridge import ports
from tofgesture_ros.bridge.clock import LinkClock
from tofgesture_ros.bridge.formats import FORMATS, ReadingStream
from tofgesture_ros.bridge.parser import Parser
from tofgesture_ros.bridge.protocol import BridgeReport, PacketParser
from tofgesture_ros.bridge.sensor import SILENCE_TIMEOUT_S, Reading
from tofgesture_ros.core.node_settings import BridgeSettings
from tofgesture_ros.core.types import Health, Level

RETRY_S = 0.5
OPEN_ERRORS = (OSError, ValueError, termios.error)
_CHUNK_BYTES = 65536
_JOIN_TIMEOUT_S = 2.0
_WARNING_DURATION_S = 5.0


def open_serial(path: str, baud: int) -> serial.Serial:
    """Open exclusively, as a second reader would consume bytes. Raises `OPEN_ERRORS`."""
    return serial.Serial(path, baud, timeout=0, exclusive=True)


class Link:
    """A connection that never raises: a failure to open or read the port sets `fault`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fault = ""
        self.open_count = 0
        self.parser = Parser()
        self._descriptor: int | None = None
        self._last_attempt_time = -math.inf

    def fileno(self) -> int:
        """The descriptor to wait on, while `ensure_open` is true."""
        assert self._descriptor is not None
        return self._descriptor

    def ensure_open(self, now: float) -> bool:
        """Return whether the link is open, after a new attempt if `RETRY_S` has elapsed."""
        if self._descriptor is None and now - self._last_attempt_time >= RETRY_S:
            self._last_attempt_time = now
            try:
                self._descriptor = self._open()
                self.open_count += 1
                self.path = ports.get_stable_name(self.path)
            except OPEN_ERRORS as error:
                self.fault = ports.describe_port_error(self.path, error)
        return self._descriptor is not None

    def read(self) -> list[Reading]:
        """Return the pending readings. Call it only when the descriptor is readable."""
        raise NotImplementedError

    def write(self, data: bytes) -> None:
        """Send bytes if the port accepts them without blocking."""
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.write(self._descriptor, data)

    def close(self) -> None:
        """Release the port."""
        if self._descriptor is not None:
            self._descriptor = None
            self._release()

    def _open(self) -> int:
        raise NotImplementedError

    def _release(self) -> None:
        raise NotImplementedError


class SerialLink(Link):
    """A bridge that streams bytes without being polled."""

    def __init__(self, path: str, baud: int, parser: type[Parser]) -> None:
        super().__init__(path)
        self._baud, self._parser_class = baud, parser

    def read(self) -> list[Reading]:
        """Return the readings that the pending bytes complete."""
        try:
            return self.parser.feed(self._port.read(_CHUNK_BYTES))
        except OSError:
            self.close()
            self.fault = f"{self.path} was unplugged; plug the bridge back in"
            return []

    def _open(self) -> int:
        self._port = open_serial(self.path, self._baud)
        parser = self._parser_class()  # a partial frame must not span a reconnection
        parser.corrupt_count = self.parser.corrupt_count
        self.parser, self.fault = parser, ""
        return self._port.fileno()

    def _release(self) -> None:
        self._port.close()


class DrivenLink(Link):
    """A sensor that the host drives, in a thread, since its library blocks for seconds."""

    def __init__(self, path: str, stream_readings: ReadingStream) -> None:
        super().__init__(path)
        self._stream_readings = stream_readings

    def read(self) -> list[Reading]:
        """Return the readings that the thread has queued."""
        tokens = self._wakeup_reader.recv(_CHUNK_BYTES)
        if tokens:
            self.fault = ""
        else:
            self.close()
        return [self._readings.get() for _ in tokens]

    def _open(self) -> int:
        self._wakeup_reader, wakeup_writer = socket.socketpair()
        self._readings: queue.SimpleQueue[Reading] = queue.SimpleQueue()
        self._thread = threading.Thread(
            target=self._forward_readings, args=(wakeup_writer, self._readings), daemon=True
        )
        self._thread.start()
        return self._wakeup_reader.fileno()

    def _release(self) -> None:
        self._wakeup_reader.close()
        self._thread.join(_JOIN_TIMEOUT_S)

    def _forward_readings(
        self, wakeup_writer: socket.socket, readings: queue.SimpleQueue[Reading]
    ) -> None:
        with wakeup_writer:
            try:
                with contextlib.closing(self._stream_readings(self.path)) as frames:
                    for reading in frames:
                        readings.put(reading)
                        wakeup_writer.send(
                            b"."
                        )  # raises once the link is closed, which stops the sensor
            except ConnectionError:
                pass
            except Exception as error:  # the libraries share no base class
                self.fault = ports.describe_port_error(self.path, error)


class Bridge:
    """One bridge's link, clock and health. `first_sensor` is added to the ids that it sends."""

    def __init__(self, path: str, first_sensor: int, settings: BridgeSettings) -> None:
        wire_format = FORMATS[settings.format]
        self.link: Link
        if wire_format.parser:
            self.link = SerialLink(path, settings.baud or wire_format.baud, wire_format.parser)
        else:
            assert wire_format.stream_readings
            self.link = DrivenLink(path, wire_format.stream_readings)
        self.first_sensor = first_sensor
        self.clock = LinkClock()
        self.unplaced_count = 0
        """The number of readings dropped because their id maps to no ring position."""
        self._name = f"link {path}"
        self._last_byte_time = self._last_reading_time = -math.inf
        self._warning, self._warning_time = "", -math.inf
        self._open_count = 0

    @property
    def report(self) -> BridgeReport | None:
        """The latest health packet, if the format has them."""
        parser = self.link.parser
        return parser.report if isinstance(parser, PacketParser) and not self.link.fault else None

    def read(self, now: float) -> tuple[list[Reading], list[float]]:
        """Return the pending readings and their stamps."""
        if self._open_count != self.link.open_count:
            self._open_count = self.link.open_count
            self.clock.reset_offset()
        corrupt, restarts, report = (
            self.link.parser.corrupt_count,
            self.clock.restart_count,
            self.report,
        )
        readings = self.link.read()
        stamps = self.clock.compute_stamps(readings, now) if readings else []
        self._last_byte_time = now
        # The first frame after opening is usually truncated, which is not a fault.
        if (
            self.link.parser.corrupt_count > corrupt
            and now - self._last_reading_time < SILENCE_TIMEOUT_S
        ):
            self.set_warning(
                "corrupt frames are being dropped; check the cable and its shielding", now
            )
        if self.clock.restart_count > restarts:
            self.set_warning("the bridge restarted; if it does so again, check its power", now)
        if readings or self.report is not report:
            self._last_reading_time = now
        return readings, stamps

    def set_warning(self, message: str, now: float) -> None:
        """Report a transient fault for `_WARNING_DURATION_S`."""
        self._warning, self._warning_time = message, now

    def get_health(self, now: float) -> Health:
        """Return the link's status and counters."""
        values: dict[str, object] = {
            "corrupt": self.link.parser.corrupt_count,
            "unplaced": self.unplaced_count,
            "restarts": self.clock.restart_count,
        }
        if report := self.report:
            values |= {
                "uptime s": report.uptime_s,
                "last reset": report.reset_cause,
                "unsent": report.unsent,
            }
        if fault := self._get_fault(now):
            return Health(self._name, Level.ERROR, fault, values)
        if now - self._warning_time < _WARNING_DURATION_S:
            return Health(self._name, Level.WARN, self._warning, values)
        return Health(self._name, Level.OK, "receiving", values)

    def _get_fault(self, now: float) -> str:
        if self.link.fault:
            return self.link.fault
        if now - self._last_reading_time <= 2 * SILENCE_TIMEOUT_S:
            return ""
        if now - self._last_byte_time > 2 * SILENCE_TIMEOUT_S:
            return "the port is open but silent; a bridge takes up to 30 s to start its sensors"
        return (
            self.link.parser.error_message
            or "bytes arrive but no frames; check format and baud with tofgesture doctor"
        )
