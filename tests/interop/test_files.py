"""NumPy and the safetensors package load what Stepmark saves, and Stepmark loads what they save."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

# By the value of sm_dtype; 11 is bf16, which NumPy lacks.
DTYPES = {
    1: "b1", 2: "u1", 3: "u2", 4: "u4", 5: "u8", 6: "i1", 7: "i2", 8: "i4", 9: "i8",
    10: "f2", 12: "f4", 13: "f8",
}  # fmt: skip
CODES = {np.dtype(name): code for code, name in DTYPES.items()}
SM_BF16, SM_ERROR_UNSUPPORTED = 11, 12
SHAPES = [(), (0,), (5,), (3, 0, 2), (2, 3, 4), (1, 2, 1, 2, 1, 2, 1, 2)]


class Dims(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("values", ctypes.POINTER(ctypes.c_int64)))


class Tensor(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64),)


def bind():
    pointer, text, size, status = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int
    library = ctypes.CDLL(str(Path(os.environ.get("STEPMARK_BUILD", "build"), "libstepmark.so")))
    for name, (result, *arguments) in {
        "sm_error_message": (text,),
        "sm_device_open": (status, text, pointer),
        "sm_device_close": (None, pointer),
        "sm_from_host": (Tensor, pointer, ctypes.c_int, Dims, pointer),
        "sm_astype": (Tensor, Tensor, ctypes.c_int),
        "sm_check": (status, Tensor),
        "sm_dtype_of": (ctypes.c_int, Tensor),
        "sm_shape": (size, Tensor, pointer, size),
        "sm_read": (status, Tensor, pointer, size),
        "sm_npy_save": (status, text, Tensor),
        "sm_npy_load": (Tensor, pointer, text),
        "sm_safetensors_save": (status, text, size, pointer, pointer, size, pointer, pointer),
        "sm_safetensors_load": (status, pointer, text, pointer),
        "sm_safetensors_destroy": (None, pointer),
        "sm_safetensors_count": (size, pointer),
        "sm_safetensors_tensor": (Tensor, pointer, text),
        "sm_safetensors_metadata": (text, pointer, text),
    }.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


sm = bind()


def check(status):
    assert status == 0, sm.sm_error_message().decode()


@pytest.fixture(params=["ref", "cpu"])
def device(request):
    opened = ctypes.c_void_p()
    check(sm.sm_device_open(request.param.encode(), ctypes.byref(opened)))
    yield opened
    sm.sm_device_close(opened)


def upload(device, array):
    shape = Dims(array.ndim, (ctypes.c_int64 * array.ndim)(*array.shape))
    return sm.sm_from_host(device, CODES[array.dtype], shape, array.tobytes())


def download(tensor):
    check(sm.sm_check(tensor))
    lengths = (ctypes.c_int64 * 8)()
    rank = sm.sm_shape(tensor, lengths, len(lengths))
    array = np.empty(lengths[:rank], DTYPES[sm.sm_dtype_of(tensor)])
    check(sm.sm_read(tensor, array.ctypes.data, array.nbytes))
    return array


def sample(dtype, shape):
    """Random bits, so floats include NaNs, infinities and subnormals."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    data = np.random.default_rng(0).integers(0, 2 if dtype == "b1" else 256, count, np.uint8)
    return data.view(dtype).reshape(shape)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def save_safetensors(path, tensors, metadata):
    def strings(values):
        return (ctypes.c_char_p * len(values))(*(value.encode() for value in values))

    handles = (Tensor * len(tensors))(*tensors.values())
    pairs = (len(metadata), strings(metadata), strings(metadata.values()))
    check(sm.sm_safetensors_save(bytes(path), len(tensors), strings(tensors), handles, *pairs))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_loads_what_numpy_saves(device, tmp_path, version, byte_order, order):
    path = tmp_path / "array.npy"
    cases = [(dtype, shape) for dtype in DTYPES.values() for shape in SHAPES]
    for dtype, shape in [*cases, ("i4", (1501, 1103))]:
        array = sample(dtype, shape)
        with path.open("wb") as file:
            stored = array.astype(byte_order + dtype, order=order)
            np.lib.format.write_array(file, stored, version)
        assert_identical(download(sm.sm_npy_load(device, bytes(path))), array)


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_numpy_loads_what_is_saved(device, tmp_path, dtype):
    path = tmp_path / "array.npy"
    for shape in [*SHAPES, (1501, 1103)]:
        array = sample(dtype, shape)
        check(sm.sm_npy_save(bytes(path), upload(device, array)))
        assert_identical(np.load(path), array)


def test_refuses_a_pickled_array(device, tmp_path):
    path = tmp_path / "objects.npy"
    np.save(path, np.array([{}, None]), allow_pickle=True)
    assert sm.sm_check(sm.sm_npy_load(device, bytes(path))) == SM_ERROR_UNSUPPORTED
    assert b'objects.npy": the array holds pickled' in sm.sm_error_message()


ARRAYS = {
    f'层.{dtype}/"{shape}"\n🙂': sample(dtype, shape)
    for dtype in DTYPES.values()
    for shape in SHAPES
}
METADATA = {"format": "np", "größe": '{"a": [1,\t2]}\\', "": ""}


def test_loads_what_safetensors_saves(device, tmp_path):
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file(ARRAYS, path, METADATA)
    file = ctypes.c_void_p()
    check(sm.sm_safetensors_load(device, bytes(path), ctypes.byref(file)))
    assert sm.sm_safetensors_count(file) == len(ARRAYS)
    for name, array in ARRAYS.items():
        assert_identical(download(sm.sm_safetensors_tensor(file, name.encode())), array)
    for key, value in METADATA.items():
        assert sm.sm_safetensors_metadata(file, key.encode()) == value.encode()
    sm.sm_safetensors_destroy(file)


@pytest.mark.parametrize(("arrays", "metadata"), [(ARRAYS, METADATA), ({}, {})])
def test_safetensors_loads_what_is_saved(device, tmp_path, arrays, metadata):
    path = tmp_path / "weights.safetensors"
    save_safetensors(path, {name: upload(device, x) for name, x in arrays.items()}, metadata)
    with safetensors.safe_open(path, "np") as file:
        assert (file.metadata() or {}) == metadata
        assert sorted(file.keys()) == sorted(arrays)
        for name, array in arrays.items():
            assert_identical(file.get_tensor(name), array)


def test_safetensors_knows_saved_bf16(device, tmp_path):
    path = tmp_path / "weights.safetensors"
    halves = sm.sm_astype(upload(device, np.array([1, -2], "f4")), SM_BF16)
    save_safetensors(path, {"x": halves}, {})
    [(name, entry)] = safetensors.deserialize(path.read_bytes())
    assert (name, entry["dtype"], entry["shape"]) == ("x", "BF16", [2])
    assert bytes(entry["data"]) == b"\x80\x3f\x00\xc0"
