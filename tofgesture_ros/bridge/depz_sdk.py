"""The formats whose sensor the host drives: `depz` over USB, and `i2c` on a Linux bus.

Both use the port of ST's driver in the DEPZ SDK, which is imported only when needed.
"""

import fcntl
import queue
import time
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np

from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.ring.frame import RATE_HZ, ZONES

DEPZ_USB_VENDOR = 0x1BCF
FRAME_TIMEOUT_S = 1.0
_I2C_ADDRESS = 0x29
_CHUNK_BYTES = 1024
_POLL_MS = 4


def _convert_sdk_frame(fields: Mapping[str, Any]) -> Reading:
    distances = np.array(fields["distance_mm"], np.int16)
    statuses = np.array(fields["target_status"], np.uint8)
    if not len(distances) == len(statuses) == ZONES:
        raise OSError("the sensor sent a frame that is not 8x8")
    return Reading(0, distances, statuses, None, fields.get("timestamp_us"))


def stream_depz(path: str) -> Generator[Reading, None, None]:
    """Start the sensor at `path` and yield its readings. Any fault raises an exception."""
    from depz_sensor_sdk.vl53l8 import Vl53l8cx

    with Vl53l8cx(path, timeout=2.0) as sensor:
        if "VL53L8" not in (name := sensor.get_software_name()):
            raise OSError(f"it runs {name}, not a VL53L8's firmware")
        sensor.init()
        sensor.set_resolution(ZONES)
        sensor.set_ranging_frequency_hz(int(RATE_HZ))
        frames: queue.Queue[Any] = queue.Queue()
        sensor.on_frame(frames.put)
        sensor.start_ranging()
        try:
            while True:
                yield _convert_sdk_frame(vars(frames.get(timeout=FRAME_TIMEOUT_S)))
        except queue.Empty:
            raise TimeoutError("the sensor stopped sending") from None
        except GeneratorExit:
            sensor.stop_ranging()
            raise


class _I2cPlatform:
    """The platform layer of ST's driver: 16-bit register addresses on an smbus2 bus."""

    def __init__(self, bus: Any, message: Any) -> None:
        self._bus, self._message = bus, message

    def rd_multi(self, register: int, size: int) -> bytes:
        response = self._message.read(_I2C_ADDRESS, size)
        self._bus.i2c_rdwr(self._message.write(_I2C_ADDRESS, register.to_bytes(2, "big")), response)
        return bytes(response)

    def wr_multi(self, register: int, data: bytes) -> None:
        for offset in range(0, len(data), _CHUNK_BYTES):
            chunk = (register + offset).to_bytes(2, "big") + data[offset : offset + _CHUNK_BYTES]
            self._bus.i2c_rdwr(self._message.write(_I2C_ADDRESS, chunk))

    def sleep_ms(self, milliseconds: float) -> None:
        time.sleep(milliseconds / 1000)


def stream_i2c(path: str) -> Generator[Reading, None, None]:
    """Start the sensor at `path` and yield its readings. Any fault raises an exception."""
    import smbus2
    from depz_sensor_sdk.vl53l8 import uld

    with smbus2.SMBus(path) as bus:
        assert bus.fd is not None
        fcntl.flock(bus.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        platform = _I2cPlatform(bus, smbus2.i2c_msg)
        sensor = uld.VL53L8CX(platform)
        if not uld.silicon_id_matches(*sensor.is_alive(), False):
            raise OSError(f"the chip at {_I2C_ADDRESS:#x} is not a VL53L8CX")
        sensor.init()
        sensor.set_resolution(ZONES)
        sensor.set_ranging_mode(uld.RANGING_MODE_CONTINUOUS)
        sensor.set_ranging_frequency_hz(int(RATE_HZ))
        sensor.start_ranging()
        try:
            while True:
                deadline = time.monotonic() + FRAME_TIMEOUT_S
                while not sensor.check_data_ready():
                    if time.monotonic() > deadline:
                        raise TimeoutError("the sensor stopped ranging")
                    platform.sleep_ms(_POLL_MS)
                yield _convert_sdk_frame(sensor.get_ranging_data())
        except GeneratorExit:
            sensor.stop_ranging()
            raise
