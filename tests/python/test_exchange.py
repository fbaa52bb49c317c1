"""Data in and out: Python values, NumPy, DLPack, pickles and files."""

import array
import copy
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given

import stepmark as sm
from comparing import ALL, arrays, assert_same, step


class Unversioned:
    """A producer and a consumer's view of it, from before DLPack 1."""

    def __init__(self, source):
        self.source = source
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@given(arrays([*ALL, "float16"], special=True))
def test_round_trips(x):
    for view in (x, x.T, x[..., ::-2] if x.ndim else x):
        tensor = sm.asarray(view)
        assert_same(tensor, view)
        assert_same(sm.from_dlpack(view), view)
        assert_same(sm.from_dlpack(Unversioned(view)), view)
        assert_same(tensor, np.from_dlpack(tensor))
        assert_same(tensor, np.from_dlpack(Unversioned(tensor)))
        assert_same(pickle.loads(pickle.dumps(tensor)), view)


def test_python_values_get_the_default_dtypes():
    for value, dtype in ((1.5, sm.float32), (1, sm.int64), (True, sm.bool)):
        assert sm.asarray(value).dtype is sm.asarray([[value]]).dtype is dtype
        assert type(sm.asarray(value).item()) is type(value)
    assert sm.asarray([2**64 - 1], dtype=sm.uint64).item() == 2**64 - 1
    assert sm.asarray([0.1], dtype=sm.float64).item() == 0.1
    assert sm.asarray([1.5], dtype=sm.bfloat16).item() == 1.5
    assert sm.asarray([1.5], dtype=sm.bfloat16).tolist() == [1.5]
    assert sm.asarray(array.array("h", [1, 2])).dtype is sm.int16
    assert sm.asarray(np.array([1, 2], ">i4")).tolist() == [1, 2]
    assert f"{sm.asarray(0.25):.1%}" == "25.0%"
    assert "abc"[sm.asarray(1)] == "b"


def test_arrays_in_a_list_keep_their_dtype_and_tensors_their_gradient(counted):
    assert sm.asarray([np.array([0.1]), [0.2]]).tolist() == [[0.1], [0.2]]
    assert sm.asarray(b"ab").tolist() == [97, 98]
    mixed = sm.asarray([0.1, sm.asarray(0.2, dtype=sm.float64, device="ref")])
    assert (mixed.tolist(), mixed.device.name) == ([0.1, 0.2], "ref:0")
    before = counted("graphs_hashed")
    found = sm.grad(lambda x: sm.sum(sm.asarray([[1.0, x], [x * x, 2.0]])))(sm.asarray(3.0))
    assert (counted("graphs_hashed"), found.item()) == (before, 7)


def test_host_data_is_copied_in():
    data = np.ones(3)
    tensors = sm.asarray(data), sm.from_dlpack(data)
    data[:] = 0
    assert [each.tolist() for each in tensors] == [[1, 1, 1]] * 2


@pytest.mark.parametrize("device", ["cpu", "ref"])
@pytest.mark.parametrize("borrow", [sm.asarray, sm.from_dlpack])
def test_borrowed_memory_is_read_in_place_never_written_and_given_back(borrow, device):
    data = np.ones(1025, np.float32)[1:]
    alive = weakref.ref(data)
    x = borrow(data, copy=False, device=device)
    assert np.shares_memory(np.asarray(x), data)
    data[0] = 5
    assert sm.sum(x).item() == 1028
    x += 1
    sm.mark_step(device)
    assert (x[0].item(), data[:2].tolist()) == (6, [5, 1])
    pending = borrow(data, copy=False, device=device) * 2
    del data
    assert alive() is not None
    sm.mark_step(device)
    assert pending[0].item() == 10
    sm.wait(device)
    assert alive() is None


def test_any_buffer_can_be_borrowed_and_cannot_move_meanwhile():
    data = bytearray(b"ab")
    x = sm.asarray(data, copy=False)
    with pytest.raises(BufferError):
        data.extend(bytes(1000))
    assert x.tolist() == sm.asarray(b"ab", copy=False).tolist() == [97, 98]
    assert sm.from_dlpack(Unversioned(np.ones(2)), copy=False).tolist() == [1, 1]
    assert sm.asarray(np.ones((0, 2)), copy=False).shape == (0, 2)
    assert sm.asarray(np.array(3), copy=False).item() == 3


def test_what_needs_a_copy_cannot_be_borrowed():
    misaligned = np.frombuffer(bytearray(9), np.float32, 2, 1)
    for data in (np.ones((2, 3)).T, np.ones(4)[::2], misaligned, np.uint8([2]).view(bool)):
        with pytest.raises(ValueError, match="copy=False"):
            sm.asarray(data, copy=False)
        with pytest.raises(BufferError, match="copy=False"):
            sm.from_dlpack(data, copy=False)
    for data in (1.0, [1.0], np.ones(2, ">f4"), np.ones(2, np.complex64)):
        with pytest.raises(ValueError, match="copy=False"):
            sm.asarray(data, copy=False)
    with pytest.raises(ValueError, match="copy=False"):
        sm.asarray(np.ones(2), dtype=sm.float32, copy=False)
    with pytest.raises(BufferError, match="cannot address"):
        sm.from_dlpack(np.ones(2, np.float32), device="vulkan", copy=False)


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_an_export_is_no_copy_and_is_never_donated(export, counted):
    x = sm.asarray(np.ones(1024, np.float32))
    exported = export(x)
    assert np.shares_memory(exported, np.asarray(x, copy=False))
    assert not exported.flags.writeable
    x += 1
    step()
    assert counted("buffers_donated") == 0
    x += 1
    step()
    assert counted("buffers_donated") == 1
    del x
    assert (exported == 1).all()
    assert counted("bytes_in_use") == 4096
    del exported
    assert counted("bytes_in_use") == 0


def test_a_copy_is_the_consumers_own():
    x = sm.ones(2)
    for exported in (np.array(x), np.from_dlpack(x, copy=True)):
        exported[0] = 5
    assert x.tolist() == [1, 1]


def test_a_consumer_that_says_nothing_of_copies_may_write():
    class Silent(Unversioned):
        def __dlpack__(self, *, max_version, **options):
            return self.source.__dlpack__(max_version=max_version)

    x = sm.asarray([1.0, 2.0])
    before, pending = x.copy(), x * 2
    np.from_dlpack(Silent(x))[:] = 0
    assert (x.tolist(), before.tolist(), pending.tolist()) == ([1, 2], [1, 2], [2, 4])

    alone = sm.asarray([1.0, 2.0])
    exported = np.from_dlpack(Silent(alone))
    exported[0] = 3
    later, pending, view = alone.copy(), alone * 2, np.asarray(alone)
    exported[:] = 0
    assert (later.tolist(), pending.tolist(), view.tolist()) == ([3, 2], [6, 4], [3, 2])


def test_a_device_with_memory_of_its_own_exports_a_copy():
    x = sm.asarray([1.0, 2.0], device="vulkan") * 2
    assert np.from_dlpack(x).tolist() == np.asarray(x).tolist() == [2, 4]
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, copy=False)


def test_a_capsule_that_nobody_takes_frees_its_memory(counted):
    capsule = sm.ones(100).__dlpack__(max_version=(1, 3), copy=None)
    assert "dltensor_versioned" in repr(capsule)
    assert counted("bytes_in_use") > 0
    del capsule
    assert counted("bytes_in_use") == 0


def test_what_dlpack_cannot_do_is_a_buffer_error():
    x = sm.ones(2)
    for attempt in (
        lambda: x.__dlpack__(dl_device=(2, 0)),
        lambda: x.__dlpack__(copy=False),
        lambda: sm.from_dlpack(np.ones(2, np.complex64)),
        lambda: sm.from_dlpack(np.ones((1,) * 9)),
    ):
        with pytest.raises(BufferError):
            attempt()


def test_copies_and_other_devices_do_not_alias():
    x = sm.ones(2)
    copies = [x.copy(), copy.deepcopy(x), sm.asarray(x, copy=True), x.to_device("ref")]
    x *= 3
    assert [each.tolist() for each in copies] == [[1, 1]] * 4
    assert copies[-1].device is sm.Device("ref:0")
    assert sm.asarray(x) is x


def test_a_npy_file_is_a_tensor_and_a_safetensors_file_a_dict(tmp_path):
    x = sm.reshape(sm.arange(6), (2, 3))
    sm.save(tmp_path / "x.npy", x)
    assert_same(x, np.load(tmp_path / "x.npy"))
    assert_same(sm.load(tmp_path / "x.npy"), np.asarray(x))

    sm.save(tmp_path / "é.safetensors", {"ü": x, "b": x > 2}, metadata={"k": "v"})
    loaded, metadata = sm.load_with_metadata(str(tmp_path / "é.safetensors"))
    assert (sorted(loaded), metadata) == (["b", "ü"], {"k": "v"})
    assert_same(loaded["ü"], np.asarray(x))


def test_bad_files_and_names_raise_the_usual_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        sm.load(tmp_path / "absent")
    (tmp_path / "short").write_bytes(b"abc")
    with pytest.raises(ValueError, match="short"):
        sm.load(tmp_path / "short")
    with pytest.raises(OSError, match="absent"):
        sm.save(tmp_path / "absent/x.npy", sm.ones(1))
    with pytest.raises(TypeError):
        sm.save(tmp_path / "x.npy", {"x": sm.ones(1)})
    with pytest.raises(TypeError, match="expected a str"):
        sm.save(tmp_path / "named.safetensors", {1: sm.zeros(())})


def test_numbers_in_a_list_keep_their_values_or_are_refused():
    large = sm.zeros(2, dtype=sm.uint64)
    large[:] = [2**63 + 1, 1]
    assert large.tolist() == [2**63 + 1, 1]
    small = sm.zeros(2, dtype=sm.int8)
    with pytest.raises(OverflowError):
        small[:] = [300, 1]
    assert sm.asarray([sm.asarray(2.0), 0.1], dtype=sm.float64).tolist() == [2.0, 0.1]
