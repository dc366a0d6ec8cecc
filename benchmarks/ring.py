"""The ring's recognisers against re-running a 50-frame window at every frame, on one thread."""

import itertools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnxruntime
import torch

from benchmarks.plain import SlidingWindow, WholeWindow
from benchmarks.table import Row, print_table
from benchmarks.timing import measure_interleaved
from tofgesture_ros.core.node_settings import ScriptSettings
from tofgesture_ros.models.model_file import load_model
from tofgesture_ros.ring.frame import RingFrame
from tofgesture_ros.ring.geometry import RingGeometry
from tofgesture_ros.ring.recognizer import RingRecognizer
from tofgesture_ros.ring.scorer import WindowScorer
from tofgesture_ros.simulation.ring.scenarios import render_ring_script
from tofgesture_ros.training.export import convert_to_onnx
from tofgesture_ros.training.ring.networks import RingPaperNetwork, export_ring_model

ONNX_WINDOW, TORCH_WINDOW = "the paper's window in onnxruntime", "the paper's window in torch"
STREAMED, DEFAULT = "Ring paper's network streamed", "Default ring model's whole step"


def measure_step_costs() -> dict[str, float]:
    """Return the milliseconds from panorama to result, for each implementation."""
    torch.set_num_threads(1)
    geometry, paper, default = RingGeometry(), RingPaperNetwork(4).eval(), RingRecognizer()
    frames = list(render_ring_script(ScriptSettings(seed=7), geometry).frames())
    slide = SlidingWindow(paper.window).slide
    plain = WholeWindow(paper)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # torch.export warns about the way that torch's own GRU caches its weights.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        graph = convert_to_onnx(plain, {"window": torch.from_numpy(slide(frames[0]))}, ["scores"])
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    with tempfile.TemporaryDirectory() as directory:
        export_ring_model(paper, default.model.info.rules, Path(directory, "paper.onnx"))
        streamed = WindowScorer(load_model(Path(directory, "paper.onnx")), geometry)
    stamps = itertools.count(0, 1 / 15)
    steps = {
        TORCH_WINDOW: lambda frame: plain(torch.from_numpy(slide(frame))),
        ONNX_WINDOW: lambda frame: session.run(None, {"window": slide(frame)}),
        STREAMED: lambda frame: streamed.step(frame.panorama, 1 / 15),
        # Stamps continue across rounds, so that this is the steady state and not a start-up.
        DEFAULT: lambda frame: default.step(RingFrame(next(stamps), frame.panorama)),
    }
    with torch.inference_mode():
        return measure_interleaved(steps, frames)


def measure_rows() -> Iterator[Row]:
    """Ours beside each way of re-running the paper's window."""
    costs = measure_step_costs()
    for ours, plain in ((STREAMED, ONNX_WINDOW), (STREAMED, TORCH_WINDOW), (DEFAULT, ONNX_WINDOW)):
        yield Row(f"{ours}, beside {plain}", "ms", costs[ours], costs[plain])


if __name__ == "__main__":
    print_table(measure_rows())
