import pytest

from tofgesture_ros.core.files import replace_atomically


def test_the_file_changes_only_when_the_block_succeeds(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "new")
