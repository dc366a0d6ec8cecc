"""A VL53L8CX's registers, as far as ST's driver needs them, behind I2C or a DEPZ board."""

import contextlib
import ctypes
import queue
import struct
import threading

import numpy as np
from depz_sensor_sdk import transport
from depz_sensor_sdk.vl53l8 import uld

FRAME_BYTES = 16 + 3 * 4 + 4 * 64 + 12


class Chip:
    def __init__(self):
        self.frames = queue.SimpleQueue()
        self.started = threading.Event()
        self.settings = {0x5440: struct.pack("<8xH2x", FRAME_BYTES)}
        self.uploaded = b""
        self._page = self._requested_address = self._stream = 0

    def write(self, register, data):
        if register == 0x7FFF and len(data) == 1:
            self._page = data[0]
        elif self._page >= 9:
            self.uploaded += data
        elif (self._page, register) == (0, 0x0F):  # the software reset
            self.started.clear()
        elif register == uld.UI_CMD_END - 11:
            self._requested_address = int.from_bytes(data[:2], "big")
        elif register == uld.UI_CMD_END - 3:
            self.started.set()
        elif register + len(data) == uld.UI_CMD_END + 1:
            self.settings[int.from_bytes(data[:2], "big")] = uld.swap_buffer(data[4:-8])

    def read(self, register, size):
        if self._page != 2:
            response = {0: 0xF0, 1: 0x0C, 6: 0x80 if self.started.is_set() else 1, 0x21: 4}
            return bytes([response.get(register, 0)])
        if register == 0 and size == 4:
            return bytes([self._stream, 5 * (not self.frames.empty()), 5, 16])
        if register == 0:
            return self.encode_frame(self.frames.get())
        responses = {
            uld.UI_CMD_STATUS: bytes([2, 3]),
            uld.UI_CMD_START: bytes(4)
            + uld.swap_buffer(self.settings.get(self._requested_address, b"")),
            0x2FFC: struct.pack(">I", uld.FW_CHECKSUM["cx"]),
        }
        return responses.get(register, b"").ljust(size, b"\0")[:size]

    def encode_frame(self, reading):
        empty = reading.statuses == 255
        blocks = {
            uld.NB_TARGET_DETECTED_BH: (~empty).astype("u1"),
            uld.DISTANCE_BH: (4 * reading.distances_mm).astype("<i2"),
            uld.TARGET_STATUS_BH: np.where(empty, 0, reading.statuses).astype("u1"),
        }
        body = b"".join(struct.pack("<I", head) + data.tobytes() for head, data in blocks.items())
        streamed, self._stream = self._stream, (self._stream + 1) % 255
        return bytes([streamed]) + uld.swap_buffer(bytes(16) + body + bytes(12))[1:]

    def transfer(self, request, response=None):
        """Stands in for `SMBus.i2c_rdwr`, the one call that needs a kernel's I2C adapter."""
        assert request.addr == 0x29 and request.len <= 8192
        register, data = int.from_bytes(bytes(request)[:2], "big"), bytes(request)[2:]
        if response is None:
            self.write(register, data)
        else:
            ctypes.memmove(response.buf, self.read(register, response.len), response.len)


@contextlib.contextmanager
def run_in_thread(step):
    """Call `step` over and over in a thread."""
    done = threading.Event()

    def loop():
        while not done.is_set():
            step()

    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def serve_depz_board(port, chip):
    """The board's side of its protocol, on a pseudo-terminal."""
    parser, streaming = transport.PacketParser(), threading.Event()

    def reply(kind, payload):
        port.write(transport.build_packet(kind, payload))

    def step():
        for packet in parser.feed(port.read(0.002)):
            if not isinstance(packet, transport.Packet):
                continue
            register = int.from_bytes(packet.payload[:2], "little")
            if packet.cmd == 0x04:
                reply(0x81, b"\x04APP_VL53L8_v0.9\0")
            elif packet.cmd == 0x32:
                size = int.from_bytes(packet.payload[2:], "little")
                reply(0x91, b"\x32" + bytes(8) + chip.read(register, size))
            else:
                if packet.cmd == 0x33:
                    chip.write(register, packet.payload[2:])
                if packet.cmd == 0x35:
                    streaming.set()
                reply(0x80, bytes([packet.cmd, 0]))
        if streaming.is_set() and chip.started.is_set() and not chip.frames.empty():
            reading = chip.frames.get()
            head = struct.pack("<QHH", reading.device_us, FRAME_BYTES, 0)
            reply(0x93, head + chip.encode_frame(reading))

    return run_in_thread(step)
