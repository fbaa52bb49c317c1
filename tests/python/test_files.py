"""Files that other programs wrote, and saves and loads that fail."""

import errno
import json
import os
import resource

import numpy as np
import pytest

import stepmark as sm


def test_metadata_that_holds_a_zero_character_loads_whole(tmp_path):
    header = json.dumps({"__metadata__": {"note": "a\0b"}}).encode()
    (tmp_path / "x").write_bytes(len(header).to_bytes(8, "little") + header)
    assert sm.load_with_metadata(tmp_path / "x") == ({}, {"note": "a\0b"})


def test_names_and_metadata_are_saved_with_any_character(tmp_path):
    texts = ["\0", "a\0b", "\1", "\x010", "\x011\0", "\\u0000", "\\\0", "\x0f\xc0\x80"]
    metadata = {text: text + "\0" for text in texts}
    sm.save(tmp_path / "x", {text: sm.ones(()) for text in texts}, metadata=metadata)
    data = (tmp_path / "x").read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert header.pop("__metadata__") == metadata
    tensors, loaded = sm.load_with_metadata(tmp_path / "x")
    assert loaded == metadata
    assert tensors.keys() == header.keys() == set(texts)


def test_a_file_of_two_arrays_loads_as_in_numpy(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        np.save(file, np.arange(3))
        np.save(file, np.ones(5))
    assert sm.load(tmp_path / "x.npy").tolist() == np.load(tmp_path / "x.npy").tolist()


@pytest.mark.parametrize("name", ["x.npz", "x.pt", "x.PTH", "x.h5", "x.safetensors.gz"])
def test_the_suffix_of_another_format_is_refused_and_its_file_kept(tmp_path, name):
    (tmp_path / name).write_text("old")
    for tensors in (sm.ones(1), {"x": sm.ones(1)}):
        with pytest.raises(ValueError, match="another format"):
            sm.save(tmp_path / name, tensors)
    assert (tmp_path / name).read_text() == "old"


def test_a_file_with_a_misleading_suffix_still_loads(tmp_path):
    sm.save(tmp_path / "x", {"x": sm.ones(1)})
    assert sm.load((tmp_path / "x").rename(tmp_path / "x.npz"))["x"].tolist() == [1]


def test_an_archive_of_numpy_is_named_for_what_it_is(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones(1))
    with pytest.raises(ValueError, match="but a zip archive"):
        sm.load(tmp_path / "x.npz")


def save_profile(path):
    with sm.profile(path):
        pass


SAVES = {
    "npy": lambda path: sm.save(path, sm.ones(64)),
    "safetensors": lambda path: sm.save(path, {"x": sm.ones(64)}),
    "json": save_profile,
}


@pytest.mark.parametrize(
    ("suffix", "call"), [*SAVES.items(), ("npy", sm.load), ("safetensors", sm.load)]
)
def test_a_failure_raises_what_open_would(tmp_path, suffix, call):
    path = tmp_path / "folder" / f"x.{suffix}"
    with pytest.raises(FileNotFoundError) as raised:
        call(path)
    assert (raised.value.errno, raised.value.filename) == (errno.ENOENT, str(path))
    path.mkdir(parents=True)
    with pytest.raises(IsADirectoryError):
        call(path)


@pytest.mark.parametrize("suffix", SAVES)
def test_a_save_that_finds_no_room_has_the_systems_error_number(tmp_path, suffix):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, before[1]))
    try:
        with pytest.raises(OSError, match="cannot write") as raised:
            SAVES[suffix](tmp_path / "x")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert raised.value.errno == errno.EFBIG


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        sm.load(tmp_path / "pipe")
