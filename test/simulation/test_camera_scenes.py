import numpy as np
import pytest

from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.node_settings import CameraScriptSettings
from tofgesture_ros.simulation.camera import scene as camera
from tofgesture_ros.simulation.camera.sensor import ImageProcessor, ImageSensorModel
from tofgesture_ros.simulation.motion.camera_actor import PinholeCamera


def test_pinhole_camera_projects_and_clamps():
    lens = PinholeCamera(np.array([2.0, 0, 0]), np.zeros(3), focal=1, aspect=2)
    position, scale = lens.project(np.array([0, 0.5, 0.25]))
    np.testing.assert_allclose([*position, scale], [1.25, 0.375, 0.5])
    np.testing.assert_allclose(
        lens.clamp_to_view(np.array([0, 9, -9]), 0.1), [0, 1.9, -0.9], 0, 1e-6
    )


def render_random_frames(seed):
    rng = np.random.default_rng(seed)
    video = camera.RenderedVideo(rng, camera.build_random_scene(rng, 2, 0.5), np.arange(3.0), 90)
    return np.stack([frame.grey for frame in video])


@pytest.mark.parametrize("seed", range(4))
def test_same_seed_gives_same_images(seed):
    images = render_random_frames(seed)
    assert (images.dtype, images.shape[:2]) == (np.uint8, (3, 90))
    np.testing.assert_array_equal(images, render_random_frames(seed))
    assert not np.array_equal(images, render_random_frames(seed + 100))


def test_hand_is_drawn_at_its_ground_truth_position():
    changes = []
    for seed in range(8):
        script = CameraScriptSettings(("stop",), rows=120, seed=seed)
        scene = camera.build_scripted_scene(script)
        (stop,) = scene.operator.annotations
        times = np.array([0, stop.start + 0.3, stop.start + 0.4])
        video = camera.RenderedVideo(np.random.default_rng(seed), scene, times, script.rows)
        resting, raised, _ = (frame.grey.astype(int) for frame in video)
        column, row = (video.hands[1, stop.side, :2] * script.rows).astype(int)
        changes.append(abs(raised[row, column] - resting[row, column]))
    assert np.median(changes) > 15  # the sensor noise is one grey level


def test_image_processor_applies_gain_and_noise():
    sensor, light = ImageSensorModel(gain=1.5, noise=4), np.full((90, 120), 0.4, np.float32)
    processor = ImageProcessor(np.random.default_rng(0), sensor, np.arange(2.0), light.shape)
    image = processor.process_frame(light, 0)
    assert (image.mean(), image.std()) == pytest.approx((0.4 * 1.5 * 255, 4), rel=0.07)


def test_script_rejects_unknown_act():
    with pytest.raises(UserError, match="juggle"):
        camera.build_scripted_scene(CameraScriptSettings(("juggle",)))
