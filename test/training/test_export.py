import logging

import numpy as np
import onnxruntime
import torch

from tofgesture_ros.training.export import convert_to_onnx, load_weights


def create_network():
    return torch.nn.Sequential(
        torch.nn.Conv2d(2, 2, 1),
        torch.nn.BatchNorm2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(2, 2),
    )


def test_an_export_is_silent_and_keeps_every_weight_and_no_path(tmp_path, capfd, caplog):
    """The optimizer would fuse the normalization, drop zero biases and merge equal weights."""
    network, restored, images = create_network(), create_network(), torch.rand(5, 2, 1, 1)
    for layer in (network[0], network[3]):
        torch.nn.init.zeros_(layer.bias)
    model = convert_to_onnx(network, {"images": images[:2]}, ["scores"], {"images": {0: "views"}})
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert capfd.readouterr() == ("", "")
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert b".py" not in path.read_bytes()

    load_weights(restored, path)
    torch.testing.assert_close(restored.state_dict(), network.state_dict(), rtol=0, atol=0)
    session = onnxruntime.InferenceSession(path)
    assert [(i.name, i.shape) for i in session.get_inputs()] == [("images", ["views", 2, 1, 1])]
    (scores,) = session.run(["scores"], {"images": images.numpy()})
    np.testing.assert_allclose(scores, network(images).detach(), atol=1e-6)
