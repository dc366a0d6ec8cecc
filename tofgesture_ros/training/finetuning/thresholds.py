"""Chooses a trained model's thresholds on the validation takes and on simulated scenes."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from tqdm import tqdm, trange

from tofgesture_ros.core.node_settings import SOURCE_NODES, ThresholdSettings
from tofgesture_ros.core.parameters import NodeParameters
from tofgesture_ros.core.types import CAMERA, RING
from tofgesture_ros.datasets.discovery import RecordingLoader
from tofgesture_ros.datasets.splits import sample_takes
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.evaluation.runner import PipelineConfig, evaluate_take
from tofgesture_ros.evaluation.scenes import RingSceneRecording, SceneRecording
from tofgesture_ros.evaluation.thresholds import Evaluator, tune_rules
from tofgesture_ros.models.model_file import ModelInfo, load_model
from tofgesture_ros.simulation.camera.scene import RenderedVideo, build_random_scene
from tofgesture_ros.simulation.ring.scenarios import VALIDATION, render_random_scene
from tofgesture_ros.training.export import write_model

_MAX_TAKE_COUNT = 300
_SCENE_RATIOS = {RING: 4, CAMERA: 8}
"""Training scenes for each validation scene. Face detection makes the camera's slow."""
_CAMERA_SCENE_S, _CAMERA_ROWS, _CAMERA_GESTURE_SHARE = 5, 180, 0.25


def tune_thresholds(
    model_path: Path,
    parameters: NodeParameters,
    takes: Sequence[Take],
    opener: RecordingLoader,
    *,
    labels: Collection[str],
    pretrained_labels: Collection[str],
    training_scene_count: int,
    seed: int,
    dropped_work: Collection[str],
) -> ModelInfo:
    """Rewrite the thresholds of `labels` in the model file, and return its new metadata.

    The takes run under the user's `parameters`, except for threshold overrides and the arbiter's
    limits, which would hide false events. See `tune_rules`. Raises `UserError` or `OSError`.
    """
    info = load_model(model_path).info
    node = SOURCE_NODES[info.sensor]
    model_only = {**vars(ThresholdSettings()), "model": str(model_path)}
    scene_config = PipelineConfig.load({node: model_only})
    take_config = PipelineConfig.load(
        {"driver": parameters.get("driver", {}), node: {**parameters.get(node, {}), **model_only}}
    )

    def create_evaluators() -> Iterator[Evaluator]:
        for take in tqdm(sample_takes(takes, _MAX_TAKE_COUNT, 0), "validating", mininterval=2):
            yield functools.partial(evaluate_take, take, opener, [take_config])
        scene_count = math.ceil(training_scene_count / _SCENE_RATIOS[info.sensor])
        for index in trange(scene_count, desc="validating on simulated scenes", mininterval=2):
            scene = _simulate_scene(info, index, seed)
            yield functools.partial(scene.evaluate, [scene_config], ignored_activities=dropped_work)

    rules = [rule for rule in info.rules if rule.label in labels]
    rules = tune_rules(rules, info.sensor, create_evaluators(), pretrained_labels)
    tuned = {rule.label: rule for rule in rules}
    info = dataclasses.replace(info, rules=tuple(tuned.get(r.label, r) for r in info.rules))
    write_model(onnx.load(model_path, format="protobuf"), info, model_path)
    return info


def _simulate_scene(info: ModelInfo, index: int, seed: int) -> SceneRecording:
    if info.sensor == RING:
        # The shipped weights were trained on small seeds, and would make few errors there.
        rendered = render_random_scene(VALIDATION, index, index % 5 == 0, 3, seed + 2**16)
        return RingSceneRecording(rendered)
    rng = np.random.default_rng([seed, index, *b"custom validation"])
    scene = build_random_scene(rng, _CAMERA_SCENE_S - 1, _CAMERA_GESTURE_SHARE)
    frames = RenderedVideo(
        rng, scene, np.arange(0, _CAMERA_SCENE_S, 1 / info.rate_hz), _CAMERA_ROWS
    )
    return SceneRecording(frames, [mark for actor, _ in scene.people for mark in actor.annotations])
