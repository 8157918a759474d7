"""What a killed run leaves, the next one removes."""

import os
import subprocess
import sys

import pytest

from emx_cgen.files import write_files
from emx_cgen.temporary import TemporaryFolder

KILLED_WHILE_WRITING = """
import os, sys
from pathlib import Path
from emx_cgen.files import write_files
Path.replace = lambda *_: os.kill(os.getpid(), 9)
write_files({Path(sys.argv[1], "a.c"): "text"})
"""


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path]).returncode == -9
    assert len(os.listdir(tmp_path)) == 1
    (tmp_path / ".mine.tmp").mkdir()
    write_files({tmp_path / "b.c": "text"})
    assert sorted(os.listdir(tmp_path)) == [".mine.tmp", "b.c"]


def test_a_folder_in_use_stays_however_old_it_is(tmp_path):
    with TemporaryFolder(tmp_path) as folder:
        os.utime(folder, (0, 0))
        with TemporaryFolder(tmp_path):
            assert folder.exists()
    assert os.listdir(tmp_path) == []


def test_a_folder_goes_with_its_object(tmp_path):
    TemporaryFolder(tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("is_old", [False, True])
def test_the_folder_of_another_host_goes_only_when_it_is_old(tmp_path, is_old):
    (folder := tmp_path / ".emx-cgen-00000000-0123456789ab.tmp").mkdir()
    os.utime(folder, (0, 0) if is_old else None)
    with TemporaryFolder(tmp_path):
        assert folder.exists() != is_old
