"""Prints the ring model card's figures for real recordings, which the card names."""

import argparse
import collections
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tofgesture_ros.api import Event, Pipeline, RingFrame, read_frames
from tofgesture_ros.core.types import Array
from tofgesture_ros.datasets.author_clips import AuthorClip
from tofgesture_ros.ring.frame import RATE_HZ
from tofgesture_ros.ring.geometry import RingGeometry

Transform = Callable[[Array], Array]
ORIENTATIONS: dict[str, Transform] = {
    f"{'mirrored, ' * (step < 0)}rotated {90 * turns}": (
        lambda frames, step=step, turns=turns: np.rot90(frames[:, :, ::step], turns, (1, 2))
    )
    for step in (1, -1)
    for turns in range(4)
}
DISTORTIONS: dict[str, Transform] = {
    "reversed": lambda frames: frames[::-1],
    **{f"{n} times faster": lambda frames, n=n: frames[::n] for n in (2, 3)},
    **{f"distances x {s}": lambda frames, s=s: frames * s for s in (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)},
}
_HAND_FREE_S = 25 / RATE_HZ


def detect_events(model: str, panoramas: Array) -> list[Event]:
    """Return the events that pass the arbiter when `panoramas` arrive at 15 Hz."""
    pipeline = Pipeline({"recognizer": {"model": model}})
    frames = (RingFrame(i / RATE_HZ, np.ascontiguousarray(p)) for i, p in enumerate(panoramas))
    return [event for frame in frames for event in pipeline.step(frame)]


def print_event_counts(model: str, paths: list[Path], transforms: dict[str, Transform]) -> None:
    """Print the event counts of one-sensor CSVs under each of `transforms`."""
    recordings = [
        np.array([frame.panorama for frame in read_frames(path, RATE_HZ)]) for path in paths
    ]
    print(f"{len(recordings)} file(s), {sum(map(len, recordings)) / RATE_HZ / 60:.1f} min")
    for name, transform in transforms.items() if recordings else ():
        labels = [
            event.label
            for frames in recordings
            for event in detect_events(model, transform(frames))
        ]
        print(f"  {name}: {dict(collections.Counter(labels))}")


def main() -> None:
    """Entry point."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="")
    for name, description in (("palms", "CSVs"), ("flights", "CSVs"), ("clips", ".npz files")):
        parser.add_argument(f"--{name}", type=Path, nargs="*", default=[], help=description)
    arguments = parser.parse_args()
    print_event_counts(arguments.model, arguments.palms, ORIENTATIONS)
    print_event_counts(arguments.model, arguments.flights, ORIENTATIONS | DISTORTIONS)
    counts: collections.Counter[str] = collections.Counter()
    for path in arguments.clips:
        kind, clip = path.stem.partition("_")[0], AuthorClip(path, None, RingGeometry())
        counts[f"{kind} clips"] += 1
        panoramas = np.array([frame.panorama for _, frame in clip.read_samples()])
        for event in detect_events(arguments.model, panoramas):
            counts[f"{event.label} {'early ' * (event.stamp < _HAND_FREE_S)}in {kind} clips"] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()
