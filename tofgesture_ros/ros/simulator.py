"""The simulator node: plays the scripted scene in a loop, as a bridge on a pseudo-terminal."""

from typing import Any

from tofgesture_ros.core.node_settings import PseudoPortSettings, ScriptSettings
from tofgesture_ros.ring.frame import RATE_HZ
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ros.base import ManagedNode
from tofgesture_ros.simulation.bridge import PseudoPort, encode_frame_set
from tofgesture_ros.simulation.ring.scenarios import render_ring_script


class SimulatorNode(ManagedNode):
    """Publishes nothing itself: the real driver reads its bytes."""

    role = "simulator"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._geometry = self.read_settings(RingGeometry)
        script = self.read_settings(ScriptSettings)
        self._panoramas = render_ring_script(script, self._geometry).panoramas
        self._port = PseudoPort(self.read_settings(PseudoPortSettings).link)
        self._frame_count = 0
        self.get_logger().info(f"simulated bridge on {self._port.path}: {', '.join(script.acts)}")
        self.create_steady_timer(1 / RATE_HZ, self._write_frame)

    def destroy_node(self) -> None:
        """Remove the port with the node."""
        super().destroy_node()
        self._port.close()

    def _write_frame(self) -> None:
        panorama = self._panoramas[self._frame_count % len(self._panoramas)]
        self._port.write(
            encode_frame_set(
                self._geometry, panorama, self._frame_count, self._frame_count / RATE_HZ
            )
        )
        self._frame_count += 1
