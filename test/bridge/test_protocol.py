import itertools

import numpy as np
import pytest

from tofgesture_ros.bridge.protocol import SYNC, PacketParser, encode_packet, encode_reading
from tofgesture_ros.bridge.sensor import Reading, StatusMask


def create_random_reading(rng, counter):
    return Reading(
        int(rng.integers(10)),
        rng.integers(-32768, 32768, 64).astype(np.int16),
        rng.integers(256, size=64).astype(np.uint8),
        counter,
        int(rng.integers(2**32)),
    )


def feed_in_chunks(rng, parser, data):
    cuts = [0, *sorted(rng.integers(len(data), size=len(data) // 40)), len(data)]
    return [r for a, b in itertools.pairwise(cuts) for r in parser.feed(data[a:b])]


def test_the_documented_layout():
    reading = Reading(3, np.full(64, -2), np.full(64, 5), counter=0x0102, device_us=0x0A0B0C0D)
    packet = encode_reading(reading)
    assert packet[:15].hex(" ") == "d5 47 01 01 c7 00 03 02 01 0d 0c 0b 0a fe ff"
    assert len(packet) == 209


@pytest.mark.parametrize("seed", range(20))
def test_exactly_the_intact_packets_survive_garbage_damage_and_chunking(seed):
    rng = np.random.default_rng(seed)
    stream, intact = b"", []
    for counter in range(60):
        packet = bytearray(encode_reading(create_random_reading(rng, counter)))
        corruption = rng.integers(5)
        if corruption == 0:
            packet[rng.integers(len(packet))] ^= 1 << rng.integers(8)
        elif corruption == 1:
            packet = packet[: rng.integers(len(packet) - 4)]
        else:
            intact.append(bytes(packet))
        stream += rng.bytes(rng.integers(8)) + SYNC * rng.integers(2) + packet
    readings = feed_in_chunks(rng, PacketParser(), stream + bytes(300))
    assert [encode_reading(reading) for reading in readings] == intact


def test_a_newer_protocol_is_named_and_unknown_packets_are_skipped():
    parser = PacketParser()
    assert parser.feed(encode_packet(99, b"later")) == []
    assert (parser.corrupt_count, parser.error_message) == (0, "")
    assert parser.feed(encode_packet(1, bytes(199), version=2)) == []
    assert "protocol 2" in parser.error_message


def test_statuses_mask_leftover_and_negative_distances():
    statuses = np.array([5, 6, 9, 10, 255, 0, 4, 12, 5], np.uint8)
    depths = StatusMask().compute_depths(np.array([500] * 8 + [-7], np.int16), statuses)
    np.testing.assert_array_equal(depths, [0.5] * 4 + [np.inf] * 2 + [np.nan] * 3)
