"""The baseline: the ring paper's pipeline as one would first write it, in torch.

`python -m benchmarks.plain CSV` reads a file; `python -m benchmarks.plain PORT` is a node.
Its weights are untrained, since only its cost matters.
"""

import contextlib
import sys

import numpy as np
import torch

from tofgesture_ros.core.types import MAX_SENSORS, Array
from tofgesture_ros.ring.frame import ZONES, RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ring.scorer import FARTHEST_M, flatten_depths
from tofgesture_ros.training.ring.networks import RingPaperNetwork


class SlidingWindow:
    """The last frames, scaled as the paper scales them."""

    def __init__(self, length: int) -> None:
        self._window = np.ones((1, length, MAX_SENSORS * ZONES), np.float32)

    def slide(self, frame: RingFrame) -> Array:
        """The window (1, length, 640) that ends with this frame."""
        self._window[0, :-1] = self._window[0, 1:]
        self._window[0, -1] = flatten_depths(frame.panorama)[:-1] / FARTHEST_M
        return self._window


class WholeWindow(torch.nn.Module):
    """The paper's network, run over a whole window."""

    def __init__(self, network: RingPaperNetwork) -> None:
        super().__init__()
        self.gru, self.classify = network.gru, network.classify

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        """Scores for a window (1, 50, 640)."""
        return self.classify(self.gru(window)[1][0]).softmax(-1)


class PlainRecognizer:
    """Re-runs the window at every frame."""

    def __init__(self) -> None:
        torch.set_num_threads(1)
        self._network, self._window = (
            WholeWindow(RingPaperNetwork(4)),
            SlidingWindow(RingPaperNetwork.window),
        )

    @torch.inference_mode()
    def step(self, frame: RingFrame) -> int:
        """The likeliest class."""
        return int(self._network(torch.from_numpy(self._window.slide(frame))).argmax())


def detect_file(path: str) -> None:
    """Score a ring CSV."""
    recognizer, geometry = PlainRecognizer(), RingGeometry()
    for row in np.genfromtxt(path, delimiter=",", skip_header=1):
        recognizer.step(RingFrame(row[0], geometry.panorama(row[1:].reshape(-1, ZONES) / 1000)))


def run_node(port: str) -> None:
    """One node that reads packet by packet and publishes a class for every set."""
    import rclpy
    import serial
    from std_msgs.msg import String

    from tofgesture_ros.bridge.protocol import SYNC

    rclpy.init()
    publisher = rclpy.create_node("plain").create_publisher(String, "gesture", 10)
    recognizer, geometry, link = PlainRecognizer(), RingGeometry(), serial.Serial(port)
    raw = np.zeros((MAX_SENSORS, ZONES))
    while link.read_until(SYNC):
        packet = link.read(207)
        sensor = packet[4] % MAX_SENSORS
        raw[sensor] = np.frombuffer(packet, "<i2", ZONES, 11) / 1000
        if sensor == MAX_SENSORS - 1:
            publisher.publish(
                String(data=str(recognizer.step(RingFrame(0, geometry.panorama(raw)))))
            )


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        (detect_file if sys.argv[1].endswith(".csv") else run_node)(sys.argv[1])
