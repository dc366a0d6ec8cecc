import numpy as np
import pytest

from tofgesture_ros.simulation.motion import (
    camera_activities,
    camera_gestures,
    ring_activities,
    ring_gestures,
)
from tofgesture_ros.simulation.motion.actor import Actor
from tofgesture_ros.simulation.motion.body import POSITION, RIGHT, Body, build_hand_state
from tofgesture_ros.simulation.motion.camera_actor import CameraActor, PinholeCamera
from tofgesture_ros.simulation.motion.ring_actor import RingActor
from tofgesture_ros.simulation.vectors import FORWARD, UP


def create_ring_actor(seed):
    actor = RingActor(Body(), np.random.default_rng(seed), FORWARD, 0.5)
    actor.bench_height = 0.9
    return actor


def create_camera_actor(seed):
    actor = CameraActor(Body(), PinholeCamera.from_distance(Body(), 1), np.random.default_rng(seed))
    actor.hold_pose(0.5)
    return actor


@pytest.mark.parametrize(("target_m", "expected_m"), [(0.4, 0.4), (3, 0.62)])
def test_palm_reaches_target_or_stops_at_arm_length(target_m, expected_m):
    actor, shoulder = Actor(Body(), np.random.default_rng(0)), Body().get_shoulder(RIGHT)
    actor.move_limbs(1, {RIGHT: build_hand_state(shoulder + target_m * FORWARD, FORWARD, UP)})
    palm = actor.build_capsules(np.array([actor.now])).get_centre("right_palm")[0]
    assert actor.now == 1
    np.testing.assert_allclose(palm, shoulder + expected_m * FORWARD, atol=0.06)


def test_every_activity_gives_a_finite_body():
    groups = [names for key, names in vars(ring_activities).items() if key.endswith("_ACTIVITIES")]
    for name in set(ring_activities.HARD_NEGATIVES).union(*groups):
        actor = create_ring_actor(0)
        ring_activities.perform_ring_activity(actor, name)
        assert actor.now > 0, name
        assert np.isfinite(actor.build_shape(np.linspace(0, actor.now, 9)).ends).all(), name
    for name in camera_activities.CAMERA_ACTIVITIES:
        actor = create_camera_actor(0)
        camera_activities.perform_activity(actor, name)
        assert [(act.label, act.kind) for act in actor.annotations] == [("none", name)]
        assert np.isfinite(actor.build_capsules(np.linspace(0, actor.now, 9)).ends).all(), name


@pytest.mark.parametrize("label", ring_gestures.GESTURES)
def test_only_stop_holds_the_fingers_still(label):
    for seed, style in enumerate(3 * ring_gestures.STYLES[label]):
        actor = create_ring_actor(seed)
        ring_gestures.GESTURES[label](actor, style)
        (act,) = actor.annotations
        assert (act.label, act.kind) == (label, style)
        track = actor.sample_pose(np.linspace(act.start, act.end, 60))[act.side]
        assert (np.ptp(track[:, POSITION.stop :], axis=0).max() < 0.01) == (label == "stop")


@pytest.mark.parametrize(
    ("label", "axis", "sign"),
    [("swipe_left", 1, 1), ("swipe_right", 1, -1), ("swipe_up", 2, 1), ("swipe_down", 2, -1)],
)
def test_swipe_direction_is_from_the_actor_viewpoint(label, axis, sign):
    for seed in range(10):
        actor = create_camera_actor(seed)
        camera_gestures.perform_gesture(actor, label)
        (act,) = actor.annotations
        start, end = actor.sample_pose(np.array([act.start, act.complete]))[act.side]
        assert sign * (end - start)[axis] > 0.05
