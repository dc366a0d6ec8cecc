"""Draws the pictures in gestures.md from the simulator: `python docs/pictures.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from tofgesture_ros.core.node_settings import CameraScriptSettings, ScriptSettings
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.simulation.camera.scene import build_scripted_scene, render_camera_script
from tofgesture_ros.simulation.ring.scenarios import render_ring_script

IMAGE_DIRECTORY = Path(__file__).with_name("images")
COLUMN_COUNT = 6


def draw_ring_gesture(label: str) -> None:
    """Draw the arm from the side (a spin from the front), above one sensor's depth images."""
    recording = render_ring_script(ScriptSettings((label,), seed=3), RingGeometry(1))
    act, actor = recording.gestures[0].mark, recording.scene.people[0].actor
    midpoint = (act.start + act.complete) / 2
    span = (act.start - 0.45, act.start + 0.3) if label == "stop" else (act.start, midpoint)
    times = np.linspace(*span, COLUMN_COUNT)
    person = actor.build_capsules(times)
    x_axis, depth_axis = (1, 0) if label == "spin" else (0, 1)
    toward_viewer = np.sign(actor.anchor[depth_axis])
    figure, axes = plt.subplots(2, COLUMN_COUNT, figsize=(9, 3.2), layout="constrained")
    for index, (pose_axes, depth_axes) in enumerate(axes.T):
        starts, ends = person.starts[index], person.ends[index]
        for capsule in np.argsort(toward_viewer * (starts + ends)[:, depth_axis]):
            is_hand = person.parts[capsule].endswith(("palm", "finger"))
            pose_axes.plot(
                *np.array([starts[capsule], ends[capsule]])[:, [x_axis, 2]].T,
                color="#d9822b"
                if is_hand
                else "#7d94ad"
                if "arm" in person.parts[capsule]
                else "#b8c4d1",
                linewidth=230 * person.radii[capsule],
                solid_capstyle="round",
            )
        x, z = actor.anchor[x_axis] - 0.15 * (x_axis == 0), actor.anchor[2]
        pose_axes.set(xlim=(x - 0.42, x + 0.42), ylim=(z - 0.38, z + 0.46), aspect=1)
        pose_axes.set_title(f"{times[index] - times[0]:.2f} s", fontsize=9)
        depths = recording.panoramas[np.searchsorted(recording.stamps, times[index])]
        depth_axes.imshow(
            np.nan_to_num(depths, nan=9, posinf=9), cmap="magma_r", vmin=0.3, vmax=1.2
        )
        pose_axes.axis("off")
        depth_axes.axis("off")
    figure.savefig(IMAGE_DIRECTORY / f"{label}.png", dpi=80)


def draw_swipe() -> None:
    """Draw four camera frames of `swipe_left`."""
    script = CameraScriptSettings(("swipe_left",), fps=30, rows=180)
    act, frames = (
        build_scripted_scene(script).operator.annotations[0],
        list(render_camera_script(script)),
    )
    indices = np.linspace(act.start, act.complete, 4) * script.fps
    strip = np.hstack([frames[round(index)].grey for index in indices])
    plt.imsave(IMAGE_DIRECTORY / "swipe_left.jpg", strip, cmap="gray")


if __name__ == "__main__":
    for name in ("stop", "come_here", "spin"):
        draw_ring_gesture(name)
    draw_swipe()
