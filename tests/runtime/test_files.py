import hashlib
import os

import pytest

from vlodtta_lib import digests
from vlodtta_lib.atomic_io import replace_atomically, write_atomically
from vlodtta_lib.errors import UserError


def test_replace_atomically_keeps_the_previous_file_after_a_failure(tmp_path):
    write_atomically(tmp_path / "a.txt", "previous")
    with pytest.raises(UserError, match="No space"), replace_atomically(tmp_path / "a.txt") as temporary_path:
        temporary_path.write_text("partial")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


def test_write_atomically_accepts_the_longest_file_name_and_writes_valid_utf8(tmp_path):
    path = tmp_path / "new" / f"{'a' * 251}.csv"
    write_atomically(path, os.fsdecode(b"caf\xe9"))
    assert path.read_text(encoding="utf-8") == r"caf\udce9"


def test_compute_file_digest_detects_a_rewrite_that_keeps_size_and_mtime(tmp_path):
    path = tmp_path / "weights"
    for content in (b"first", b"other"):
        path.write_bytes(content)
        os.utime(path, (0, 0))
        assert digests.compute_file_digest(path) == hashlib.sha256(content).hexdigest()


def test_compute_file_digest_reads_a_large_file_once_across_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "TIMESTAMP_RESOLUTION_SECONDS", -1)
    monkeypatch.setattr(digests, "DISK_CACHE_MIN_BYTES", 1)
    (tmp_path / "weights").write_bytes(b"content")
    expected = digests.compute_file_digest(tmp_path / "weights")
    digests._get_cached_digest.cache_clear()
    monkeypatch.setattr(digests, "_hash_file", pytest.fail)
    assert digests.compute_file_digest(tmp_path / "weights") == expected
