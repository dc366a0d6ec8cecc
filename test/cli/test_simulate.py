import numpy as np
import pytest
from bags import count_messages

from tofgesture_ros.cli import main, simulate
from tofgesture_ros.recordings.frames import open_recording
from tofgesture_ros.recordings.ground_truth import find_ground_truth
from tofgesture_ros.simulation.ring.scenarios import USER, render_random_scene


def simulate_and_read(directory, *argv):
    assert main(["simulate", str(directory), "--scenes", "1", "--sensors", "3", *argv]) == 0
    with open_recording(min(directory.iterdir())) as recording:
        labels = find_ground_truth(recording).to_relative_times(recording)
        return [item for _, item in recording.read_samples()], labels


@pytest.fixture(scope="module")
def expected_scene():
    return render_random_scene(USER, 0, True, sensors=3, seed=1)


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "csv"])
def test_every_format_stores_the_rendered_depths_and_labels(tmp_path, storage, expected_scene):
    frames, labels = simulate_and_read(tmp_path, "--format", storage, "--seed", "1")
    if storage != "csv":
        assert frames.pop(0) == expected_scene.scene.geometry
        counts = count_messages(tmp_path / "scene_000")
        assert counts.pop("/tof/info") > 1
        assert counts == {"/tof/frames": len(frames), "/gesture/labels": len(labels)}
    depths = np.stack([frame.panorama for frame in frames])
    np.testing.assert_allclose(depths, expected_scene.panoramas, atol=0.00051)  # whole millimetres
    acts = [act for person in expected_scene.scene.people for act in person.actor.annotations]
    expected = sorted((a.start, a.label) for a in acts if a.label != "none" and a.start < 24)
    assert [label.name for label in labels] == [name for _, name in expected]
    assert [label.start for label in labels] == pytest.approx([t for t, _ in expected], abs=0.01)


def test_scene_without_gestures_is_labelled_none(tmp_path, monkeypatch):
    monkeypatch.setattr(simulate, "SCENE_S", 1)
    frames, labels = simulate_and_read(tmp_path, "--camera", "--no-gestures")
    assert (len(frames), frames[0].grey.shape[0]) == (12, 240)
    assert [label.name for label in labels] == ["none"]


@pytest.mark.parametrize("name", ["scene_001", "scene_001.csv", "scene_001.labels.csv"])
def test_nothing_is_written_if_any_output_exists(tmp_path, capsys, name):
    (tmp_path / name).write_text("existing")
    assert main(["simulate", str(tmp_path)]) == 2
    assert "exists already" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
