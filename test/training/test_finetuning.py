import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scenes import render_scene
from takes import WAVE, write_wave_takes

from tofgesture_ros.camera.crop import Crop
from tofgesture_ros.camera.scorer import Scorer
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.core.node_settings import CameraSettings
from tofgesture_ros.datasets.dataset import TakeCache
from tofgesture_ros.datasets.discovery import RecordingLoader, find_takes
from tofgesture_ros.datasets.track import Cropper
from tofgesture_ros.evaluation.matching import FALSE, WRONG
from tofgesture_ros.events.trigger import Rule
from tofgesture_ros.models.model_file import load_model
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ring.scorer import WindowScorer
from tofgesture_ros.training.camera.networks import StreamingState
from tofgesture_ros.training.finetuning.branch import Branch
from tofgesture_ros.training.finetuning.checks import (
    Collision,
    find_collisions,
    find_regressions,
    resolve_collisions,
)
from tofgesture_ros.training.finetuning.examples import ExampleSampler, find_mirror_labels
from tofgesture_ros.training.finetuning.finetuner import load_adapter
from tofgesture_ros.training.finetuning.options import FinetuningOptions, build_label_plan
from tofgesture_ros.training.finetuning.segments import (
    IGNORED,
    FeatureDataset,
    LabeledSegment,
    SegmentFeatures,
)

BASE_RULES = (Rule("stop", 0.8, motion=False), Rule("spin", 0.95))


def build_plan(take_labels, **options):
    return build_label_plan(
        FinetuningOptions(**options), BASE_RULES, Rule("", 0.9), take_labels, ["wave", "talk"]
    )


def test_new_labels_are_motion_commands_unless_declared_and_stop_never_is():
    def get_motion_flags(**options):
        return {r.label: r.motion for r in build_plan({"stop", "go", "hi"}, **options).rules}

    assert get_motion_flags() == {"stop": False, "spin": True, "go": True, "hi": True}
    assert get_motion_flags(motion=["GO"]) == {"stop": False, "spin": True, "go": True, "hi": False}
    assert get_motion_flags(motion=[], drop=["spin"]) == {"stop": False, "go": False, "hi": False}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"motion": ["Stop"]}, "stop is never a motion command"),
        ({"motion": ["og"]}, "the new labels are: go"),
        ({"drop": ["stop"]}, "cannot take stop; choose among: spin, talk, wave"),
        ({"drop": ["spin"]}, "spin is dropped but has takes"),
    ],
)
def test_unsafe_or_mistyped_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        build_plan({"go", "spin"}, **options)


def test_no_output_of_a_branch_lowers_a_stop_or_raises_a_command_without_takes():
    torch.manual_seed(0)
    branch = Branch(4, ["none", "stop", "spin", "gone"], ["none", "stop", "spin", "go"], ["go"])
    old, outputs = (3 * torch.randn(500, size) for size in (4, 3))
    scores = branch.combine_scores(old.softmax(1), outputs.softmax(1))
    assert torch.allclose(scores.sum(1), torch.ones(500))
    assert torch.allclose(scores[:, 1], old.softmax(1)[:, 1])
    assert (scores[:, 2] <= old.softmax(1)[:, 2] + 1e-6).all()


def export_random_branch(adapter, path):
    torch.manual_seed(0)
    info = dataclasses.replace(adapter.info, rules=(*adapter.info.rules, Rule("go", 0.9)))
    frames = adapter.simulate_segment(0, info.labels, 0).frames[:1]
    features, old = adapter.run_network(frames, 1 / info.rate_hz)
    branch = Branch(features.shape[2], adapter.info.labels, info.labels, ["go"]).eval()
    torch.nn.init.zeros_(branch.head.bias)
    adapter.export_model(adapter.network, branch, info, path)
    with torch.no_grad():
        expected = branch.combine_scores(old.cpu(), branch(features.cpu(), StreamingState()))[
            0
        ].numpy()
    return load_model(path), frames[0], expected


def test_an_exported_camera_branch_streams_what_it_was_trained_to_give(tmp_path):
    model, views, expected = export_random_branch(
        load_adapter(load_model(None, "camera")), tmp_path / "m"
    )
    scorer = Scorer(model, views[0])
    assert np.array([scorer.step(view)[0] for view in views]) == pytest.approx(expected, abs=1e-3)
    assert expected[:, -1].max() > 0.01


def test_an_exported_ring_branch_leaves_stop_as_it_was_on_a_ring_of_any_size(tmp_path):
    shipped = load_model(None, "ring")
    model, *_ = export_random_branch(load_adapter(shipped), tmp_path / "m")
    for sensors in (1, 10):
        old, new = (
            np.array(
                [
                    scorer.step(item, 1 / 15)[0]
                    for item in render_scene(("stop",), sensors).panoramas
                ]
            )
            for scorer in (WindowScorer(item, RingGeometry(sensors)) for item in (shipped, model))
        )
        assert new[..., 1] == pytest.approx(old[..., 1], abs=1e-5)
        assert old[..., 1].max() > 0.5 and new[..., -1].max() > 0.01


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    """Four camera takes with alternating hands."""
    directory = write_wave_takes(tmp_path_factory.mktemp("waves"), "camera", 4)
    adapter = load_adapter(load_model(None, "camera"))
    cache = TakeCache(RecordingLoader(), Cropper(Crop(64, 96), 12, CameraSettings(attention=False)))
    return adapter, cache, find_takes([directory], RecordingLoader(), [])


def test_a_gesture_is_mirrored_only_if_the_takes_show_it_both_ways(waves):
    adapter, cache, takes = waves
    sampler = ExampleSampler(adapter, cache, [*adapter.info.labels, WAVE, "point_left"], {})
    mirrors = find_mirror_labels(sampler, takes, [WAVE])
    assert mirrors[WAVE] == WAVE
    assert (mirrors["swipe_left"], mirrors["point_left"]) == ("swipe_right", "none")
    assert WAVE not in find_mirror_labels(sampler, takes[::2], [WAVE])


def test_a_mirrored_example_moves_to_the_other_side_and_takes_the_other_label(waves):
    adapter, cache, takes = waves
    sampler = ExampleSampler(adapter, cache, ["none", WAVE, "other"], {WAVE: "other"})
    sides, classes = [], []
    for mirrored in (False, True):
        example = sampler.sample_example(np.random.default_rng(0), takes[0], WAVE, mirrored)
        moved = np.abs(np.diff(example.frames[example.target_mask].astype(int), axis=0)).sum((0, 1))
        sides.append(moved[:48].sum() > moved[48:].sum())
        classes.append(set(example.allowed_class[example.target_mask]))
    assert sides[0] != sides[1] and classes == [{1}, {2}]


def test_only_an_activity_with_many_false_scores_collides_and_is_then_ignored():
    activities = [("wave" if n < 5 else "talk", slice(10 * n, 10 * n + 10)) for n in range(25)]
    zeros, scores = np.zeros((1, 250, 1)), np.zeros((250, 2))
    segment = LabeledSegment(
        np.empty(0), 1 / 15, np.zeros((1, 250)), np.zeros((1, 250), bool), activities
    )
    dataset = FeatureDataset([], [SegmentFeatures(segment, zeros, zeros)])
    scores[10:60, 1] = 0.9
    assert find_collisions(dataset, scores, ["none", "hi"], ["hi"]) == [("hi", "wave", 4, 5)]
    dataset.ignore_activities(["wave"])
    assert np.flatnonzero(dataset.allowed_class == IGNORED).tolist() == [*range(50)]


@pytest.mark.parametrize(
    ("options", "expected_message", "expected_dropped"),
    [
        ({"drop": ["wave"]}, "is dropped", []),
        ({"drop": ["all_work"]}, "is dropped", []),
        ({"keep_work": True}, "is kept", []),
        ({"motion": []}, "is dropped", ["wave"]),
    ],
)
def test_work_is_dropped_for_a_motion_command_only_on_request(
    options, expected_message, expected_dropped, capsys
):
    collisions = [Collision("hi", "wave", 4, 5)]
    assert (
        resolve_collisions(collisions, build_plan({"hi"}, **options), FinetuningOptions(**options))
        == expected_dropped
    )
    assert expected_message in capsys.readouterr().out
    with pytest.raises(UserError, match="--drop talk wave"):
        resolve_collisions(
            collisions, build_plan({"hi"}, drop=["talk"]), FinetuningOptions(drop=["talk"])
        )


def test_fewer_wrong_commands_do_not_offset_more_false_ones_and_stops_do_not_count():
    def create_outcomes(kind, count, motion=True):
        return [SimpleNamespace(kind=kind, false_event=SimpleNamespace(motion=motion))] * count

    base = create_outcomes(FALSE, 1) + create_outcomes(WRONG, 5)
    outcomes = {"takes": create_outcomes(FALSE, 2), "scenes": create_outcomes(FALSE, 9, False)}
    results = {name: [SimpleNamespace(outcomes=[new, base])] for name, new in outcomes.items()}
    assert find_regressions(results) == ["false motion commands in takes: 1 before, 2 now"]
