import os

import pytest

from calibrant import InputError
from calibrant.core.files import atomic_path, require_writable


def test_an_interrupted_write_changes_nothing(tmp_path):
    path = tmp_path / "x.txt"
    path.write_text("old")

    def interrupted():
        with atomic_path(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_link_and_its_target_s_mode_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600


def test_checking_a_path_creates_nothing(tmp_path):
    require_writable(tmp_path / "new" / "deep" / "x.html")
    assert not list(tmp_path.iterdir())


def test_impossible_paths_are_refused(tmp_path):
    (tmp_path / "file").touch()
    for path, folder in [(tmp_path, False), (tmp_path / "file", True), (tmp_path / "file" / "x.html", False)]:
        with pytest.raises(InputError, match="Cannot write"):
            require_writable(path, folder)
