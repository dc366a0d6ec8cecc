from pathlib import Path

import numpy as np
import pytest
import torch

from tofgesture_ros.cli.train import compute_fingerprint
from tofgesture_ros.core.errors import UserError
from tofgesture_ros.datasets.take import Take
from tofgesture_ros.recordings.labels import Label
from tofgesture_ros.training.finetuning.options import FinetuningOptions
from tofgesture_ros.training.trainer import Checkpoint, Trainer, TrainingTask

V1 = Path(__file__).parents[1] / "fixtures/v1"


class RegressionTask(TrainingTask):
    """Fits y = 3 a - b, with inputs from both random generators."""

    def __init__(self, round_count):
        torch.manual_seed(0)
        super().__init__(torch.nn.Linear(2, 1), round_count, 40)
        self.optimizers = [torch.optim.AdamW(self.network.parameters())]

    def generate_batches(self, round_index):
        for _ in range(self.round_steps):
            yield [torch.randn(16, 2) + self.rng.normal()]

    def compute_loss(self, batch):
        [x] = batch
        return (self.network(x)[:, 0] - 3 * x[:, 0] + x[:, 1]).square().mean()

    def get_hyperparameters(self, step):
        return {"lr": 0.3 * (1 - step / 120)}


def test_a_resumed_run_converges_to_the_same_weights_as_an_uninterrupted_one(tmp_path):
    path = tmp_path / "checkpoint.npz"
    Trainer(uninterrupted := RegressionTask(3)).train_network()
    Trainer(RegressionTask(1), Checkpoint(path, "run")).train_network()
    Trainer(resumed := RegressionTask(3), Checkpoint(path, "run")).train_network()
    assert resumed.network.weight[0].tolist() == pytest.approx([3, -1], abs=0.1)
    assert torch.equal(resumed.network.weight, uninterrupted.network.weight)
    assert list(tmp_path.iterdir()) == [path]


def test_a_version_1_checkpoint_restores_the_weights_and_the_optimizer():
    task, checkpoint = RegressionTask(3), Checkpoint(V1 / "checkpoint.npz", "fixture")
    checkpoint.restore_state(task)
    assert (checkpoint.completed_rounds, checkpoint.dropped_activities) == (3, ["wave"])
    assert task.network.weight.tolist() == [[1, 2]]
    assert task.optimizers[0].state[task.network.weight]["step"] == 1


def test_the_fingerprint_is_the_one_that_version_1_checkpoints_store():
    take = Take(Path("takes/a"), "ring", "none", (Label(1.0, 2.0, "wave"),), "ana")
    fingerprint = compute_fingerprint([take], V1 / "ring.onnx", FinetuningOptions(drop=["spin"]))
    assert fingerprint == "e1ca58805e3e7b75500ee842a4a5adac34d35063fd900450712b408d117d4ee0"


def test_a_newer_or_damaged_checkpoint_is_refused(tmp_path):
    path, content = tmp_path / "other.npz", (V1 / "checkpoint.npz").read_bytes()
    for header, message in [('{"version": 2}', "format 2"), ([{}], "damaged"), ("[", "damaged")]:
        np.savez(path, header=np.array(header))
        with pytest.raises(UserError, match=message):
            Checkpoint(path, "fixture")
    for size in range(0, len(content) - 1, 97):
        path.write_bytes(content[:size])
        with pytest.raises(UserError, match="damaged"):
            Checkpoint(path, "fixture")
