"""A simulated bridge that streams panoramas in real time."""

import contextlib
import itertools
import threading
import time

from tofgesture_ros.bridge.protocol import encode_reading
from tofgesture_ros.ring.frame import RATE_HZ, SIDE
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.bridge import PseudoPort, build_readings


@contextlib.contextmanager
def stream_panoramas(link, panoramas, modify=lambda frame_set: frame_set):
    """Yield a port at `link` that sends `panoramas` in a loop, after `modify` of their readings."""
    port, finished = PseudoPort(link), threading.Event()

    def send_frames():
        start = time.monotonic()
        for counter, panorama in enumerate(itertools.cycle(panoramas)):
            geometry = RingGeometry(panorama.shape[1] // SIDE)
            frame_set = build_readings(geometry, panorama, counter, time.monotonic())
            port.write(b"".join(map(encode_reading, modify(frame_set))))
            if finished.wait(start + (counter + 1) / RATE_HZ - time.monotonic()):
                return

    (thread := threading.Thread(target=send_frames)).start()
    try:
        yield port
    finally:
        finished.set()
        thread.join()
        port.close()
