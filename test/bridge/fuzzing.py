"""A mutation fuzzer for the parsers. benchmarks/fuzz.py runs it for longer."""

import pickle
import random

import numpy as np

from tofgesture_ros.bridge.formats import FORMATS
from tofgesture_ros.bridge.protocol import encode_packet
from tofgesture_ros.bridge.sensor import Reading
from tofgesture_ros.ring.frame import ZONES
from tofgesture_ros.simulation.bridge import SKETCH_ENCODERS, get_sketch_format

FUZZED_FORMATS = list(dict.fromkeys(map(get_sketch_format, SKETCH_ENCODERS)))
MAX_STATE_BYTES = 100_000
_TOKENS = [
    *(b"\n", b"\r\n", b"\t", b",", b"|", b":", b"-", b"X", b"\x00", b"\xff", b" ", b"[", b"{"),
    *(b"9" * 30, b"1e999", b"NaN", b"null", b"true", b'"distances"', b'"status"', b"[[1]]", b"1.5"),
    *(b"\x1b[2H", b"D:", b"S:", b"FRAME_START\n", b"FRAME_END\n", b"\xa5\x5a\x07\x01", b"\xd5\x47"),
]


class Fuzzer:
    """Feeds one parser mutated frames in chunks. `feed_stream` raises for a failure."""

    def __init__(self, name: str, seed: int = 0) -> None:
        self.parser = FORMATS[name].parser()
        self.byte_count = self.reading_count = self.max_state_bytes = 0
        self._random, rng = random.Random(seed), np.random.default_rng(seed)
        self._corpus = [
            encode(Reading(0, rng.integers(-20, 4000, n), rng.choice([5, 5, 4, 10, 255], n), 1, 1))
            for sketch, encode in SKETCH_ENCODERS.items()
            if get_sketch_format(sketch) == name
            for n in (ZONES, ZONES, ZONES, 16)
        ]

    def feed_stream(self) -> None:
        """Feed one mutated stream."""
        data = bytearray(b"".join(self._random.choices(self._corpus, k=3)))
        for _ in range(self._random.randrange(6)):
            offset = self._random.randrange(len(data) + 1)
            data[offset : offset + self._random.choice([0, 1, 3, 60, 900])] = (
                self._create_insertion(data)
            )
        size = self._random.choice([7, 64, 4096, len(data) + 1])
        for offset in range(0, len(data), size):
            for reading in self.parser.feed(bytes(data[offset : offset + size])):
                assert reading.distances_mm.shape == reading.statuses.shape == (ZONES,)
                assert (reading.distances_mm.dtype, reading.statuses.dtype) == (np.int16, np.uint8)
                self.reading_count += 1
        self.byte_count += len(data)
        self.max_state_bytes = max(self.max_state_bytes, len(pickle.dumps(self.parser)))
        assert self.max_state_bytes < MAX_STATE_BYTES

    def _create_insertion(self, data: bytearray) -> bytes:
        rng, offset = self._random, self._random.randrange(len(data) + 1)
        kind = rng.randrange(6)
        if kind == 0:
            return rng.randbytes(rng.choice([1, 1, 8, 300]))
        if kind == 1:
            return rng.choice(_TOKENS) * rng.choice([1, 1, 1, 9, 1500])
        if kind == 2:
            return bytes(data[offset : offset + rng.randrange(400)]) * rng.choice([1, 1, 30])
        if kind == 3:  # a valid CRC lets the corrupt payload through
            payload = rng.randbytes(rng.randrange(256))
            return encode_packet(rng.randrange(5), payload, rng.choice([1, 1, 2]))
        return str(rng.randrange(-9, 300)).encode() if kind == 4 else b""
