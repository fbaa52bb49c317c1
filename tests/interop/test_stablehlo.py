"""XLA, given Stepmark's StableHLO, computes what Stepmark does."""

import contextlib
import ctypes
import itertools
import math
import os
import re
import subprocess
from ctypes import byref, c_double, c_int64, c_size_t
from pathlib import Path

import jax
import jax.extend
import ml_dtypes
import numpy as np
import pytest
from jaxlib.mlir import ir

jax.config.update("jax_enable_x64", True)

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("STEPMARK_BUILD", SOURCE / "build"))
# In the order of sm_dtype, which starts at 1.
DTYPES = {
    "bool": np.bool_, "u8": np.uint8, "u16": np.uint16, "u32": np.uint32, "u64": np.uint64,
    "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
TYPES = list(DTYPES.values())
SM_F32, SM_ERROR_INDEX = 12, 10
OP_TABLE = (SOURCE / "ir/op.h").read_text()
# Each op's arity if it is elementwise, and else its class.
OPS = dict(re.findall(r'X\(\w+, \d+, "(\w+)", (\w+),', OP_TABLE))
ELEMENTWISE = {name: int(kind) for name, kind in OPS.items() if kind.isdigit()}
APPROXIMATE = set(re.findall(r'X\(\w+, \d+, "(\w+)", .*, APPROXIMATE\)', OP_TABLE))
MATH_ULPS = 8
FOLDS = re.compile("(reduce|scan)_(sum|product)|scatter_add|matmul|convolution|attention")


class Dims(ctypes.Structure):
    _fields_ = (("count", c_size_t), ("values", ctypes.POINTER(c_int64)))


class Tensor(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64),)


class Setting(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", c_double))


class AttentionOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("causal", ctypes.c_bool),
        ("mask", Tensor),
        ("scale", Setting),
    )


library = ctypes.CDLL(str(BUILD / "libstepmark.so"))
library.sm_error_message.restype = ctypes.c_char_p


def call(name, *arguments, allowed=(0,)):
    status = getattr(library, f"sm_{name}")(*arguments)
    assert status in allowed, library.sm_error_message()
    return status


def op(name, *arguments):
    function = getattr(library, f"sm_{name}")
    function.restype = Tensor
    result = function(*arguments)
    call("check", result)
    return result


def dims(*values):
    return Dims(len(values), (c_int64 * len(values))(*values))


def listed(tensors):
    return c_size_t(len(tensors)), (Tensor * len(tensors))(*tensors)


@contextlib.contextmanager
def opened(name):
    device = ctypes.c_void_p()
    call("device_open", name.encode(), byref(device))
    yield device
    library.sm_device_close(device)
    library.sm_clear_error()


def upload(device, array):
    code = TYPES.index(array.dtype.type) + 1
    return op("from_host", device, code, dims(*array.shape), array.tobytes())


def download(tensor):
    shape = (c_int64 * 8)()
    rank = library.sm_shape(tensor, shape, c_size_t(8))
    array = np.empty(shape[:rank], TYPES[library.sm_dtype_of(tensor) - 1])
    data = ctypes.c_void_p(array.ctypes.data)
    call("read", tensor, data, c_size_t(array.nbytes), allowed=(0, SM_ERROR_INDEX))
    return array


def text_from(name, *arguments):
    text = ctypes.c_char_p()
    call(name, *arguments, byref(text))
    result = text.value.decode()
    library.sm_text_free(text)
    return result


@contextlib.contextmanager
def parsed(text):
    graph, data = ctypes.c_void_p(), text.encode()
    library.sm_graph_from_text(data, c_size_t(len(data)), byref(graph))
    yield graph
    library.sm_graph_release(graph)


def run_in_xla(graph, arrays):
    assert graph, library.sm_error_message()
    backend = jax.extend.backend.get_backend("cpu")
    program = backend.compile_and_load(
        text_from("graph_to_stablehlo", graph), backend.devices()[:1]
    )
    results = program.execute_sharded([jax.device_put(array) for array in arrays])
    return [np.asarray(shards[0]) for shards in results.disassemble_into_single_device_arrays()]


def type_name(array):
    return f"{list(DTYPES)[TYPES.index(array.dtype.type)]}[{','.join(map(str, array.shape))}]"


def graph_text(cases):
    """Each case, (op, operands, attributes, result type), is one op on inputs of its own.

    An op with several results has a tuple of types, and each result is an output.
    """
    arrays = [array for _, operands, _, _ in cases for array in operands]
    lines = [f"input {{{i}}} : {type_name(array)}" for i, array in enumerate(arrays)]
    numbers, outputs = itertools.count(), []
    for name, operands, attributes, result in cases:
        references, node = " ".join(f"%{next(numbers)}" for _ in operands), len(lines)
        if isinstance(result, tuple):
            lines.append(f"{name} {references} {attributes} : tuple[{len(result)}]")
            lines += [f"result %{node} {{{i}}} : {part}" for i, part in enumerate(result)]
            outputs += range(node + 1, len(lines))
        else:
            lines.append(f"{name} {references} {attributes} : {result}")
            outputs.append(node)
    body = "".join(f"%{i} = {line}\n" for i, line in enumerate(lines))
    return f"stepmark graph 1\n{body}outputs {' '.join(f'%{i}' for i in outputs)}\n", arrays


def is_valid(case):
    with parsed(graph_text([case])[0]) as graph:
        return bool(graph)


def is_float(dtype):
    return dtype in TYPES[-4:]


def mismatches(name, operands, found, expected):
    if not is_float(expected.dtype.type):
        return found != expected
    info = ml_dtypes.finfo(expected.dtype)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if FOLDS.match(name):
        terms = max(operand.size for operand in operands) + 1
        inner = min(float(info.eps), 2.0**-23)
        scale = np.maximum(np.abs(expected), np.sqrt(terms))
        same |= np.abs(found - expected) <= (float(info.eps) + 4 * np.sqrt(terms) * inner) * scale
    elif name in APPROXIMATE:
        ulps = MATH_ULPS if info.bits > 16 else 1
        same |= np.abs(found - expected) <= ulps * float(info.eps) * np.abs(expected)
    else:
        same &= (np.signbit(found) == np.signbit(expected)) | np.isnan(expected)
    # XLA's CPU back end flushes subnormal results to zero.
    return ~(same | ((found == 0) & (expected != 0) & (np.abs(expected) < float(info.tiny))))


def check_cases(cases):
    text, arrays = graph_text(cases)
    cases = [
        (*use, part)
        for *use, result in cases
        for part in (result if isinstance(result, tuple) else [result])
    ]
    with opened("ref") as device, parsed(text) as graph, np.errstate(all="ignore"):
        results = run_in_xla(graph, arrays)
        count, outputs = listed([Tensor()] * len(cases))
        arguments = listed([upload(device, array) for array in arrays])
        call("graph_apply", graph, device, *arguments, count, outputs)
        problems = []
        for (name, operands, attributes, result), found, output in zip(
            cases, results, outputs, strict=True
        ):
            expected = download(output)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            wrong = mismatches(name, operands, found, expected)
            if wrong.any():
                given = [a[wrong][:3] if a.shape == wrong.shape else type_name(a) for a in operands]
                problems.append(
                    f"{name} {attributes} : {result} of {given} "
                    f"is {found[wrong][:3]}; expected {expected[wrong][:3]}"
                )
    assert not problems, "\n".join(problems)


def edge_values(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if is_float(dtype):
        sizes = [0, 1e-4, 0.3, 0.5, 1, 1.49, 1.5, 2, 2.5, 3, 5.9, 127.5, 256, 2.0**31, 2.0**63]
        sizes += [2.0**64, float(ml_dtypes.finfo(dtype).max), math.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-float(size) for size in sizes), math.nan]).astype(dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 65, info.max // 3, info.max]
    values += [info.bits - 1, info.bits]
    return np.array([value for value in values if value >= info.min], dtype)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_an_elementwise_op_agrees_at_the_edges_of_every_dtype(name):
    cases = []
    for dtype, result in itertools.product(TYPES, DTYPES):
        columns = [edge_values(dtype)] * ELEMENTWISE[name]
        if name == "select":
            columns[0] = edge_values(np.bool_)
        operands = [grid.ravel() for grid in np.meshgrid(*columns)]
        cases.append((name, operands, "", f"{result}[{operands[0].size}]"))
    cases = list(filter(is_valid, cases))
    assert cases
    check_cases(cases)


def test_erf_is_accurate_on_both_sides_of_its_crossover():
    points = [np.linspace(-6, 6, 4001, dtype=dtype) for dtype in (np.float32, np.float64)]
    check_cases([("erf", [x], "", type_name(x)) for x in points])


def test_fma_keeps_what_a_rounded_product_loses():
    cases = []
    for dtype in (np.float32, np.float64):
        a, b = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(dtype)
        near_one = dtype(1) - np.arange(1000, dtype=dtype) * np.finfo(dtype).eps
        cases += [("fma", [a, b, a], "", type_name(a))]
        cases += [("fma", [-near_one, near_one, np.ones_like(a)], "", type_name(a))]
    check_cases(cases)


def draw(generator, name, text, index_bound=None):
    dtype_name, lengths = text[:-1].split("[")
    dtype, shape = DTYPES[dtype_name], [int(length) for length in lengths.split(",") if length]
    if index_bound is not None:
        return np.asarray(generator.integers(-1, index_bound + 1, shape))
    if is_float(dtype) and FOLDS.match(name):
        low, high = (0.99, 1.01) if "product" in name else (-1, 1)
        return np.asarray(generator.uniform(low, high, shape)).astype(dtype)
    return np.asarray(generator.choice(edge_values(dtype), shape), dtype)


@pytest.fixture(scope="module")
def structural_uses():
    """For each op, its uses in random graphs: (operand types, attributes, result type)."""
    text = subprocess.check_output([BUILD / "tests/print-random-graphs"], text=True)
    uses, types = {}, {}
    pattern = r"^(%\d+) = (\w+)((?: %\d+)*)( {.*})? : (\S+)"
    nodes = re.findall(pattern, text, re.MULTILINE)
    for place, (node, name, operands, attributes, own_type) in enumerate(nodes):
        types[node] = result = own_type
        if own_type.startswith("tuple"):
            result = tuple(part[-1] for part in nodes[place + 1 :][: int(own_type[6:-1])])
        use = (tuple(types[operand] for operand in operands.split()), attributes, result)
        uses.setdefault(name, {})[use] = None
    return uses


STRUCTURAL = [
    name
    for name in OPS
    if name not in {*ELEMENTWISE, "input", "scalar", "custom", "alias", "result", "call"}
]


@pytest.mark.parametrize("name", STRUCTURAL)
def test_a_structural_op_agrees_on_its_uses_in_random_graphs(name, structural_uses):
    generator, cases = np.random.default_rng(0), []
    uses = list(structural_uses[name])
    for types, attributes, result in uses[:: math.ceil(len(uses) / 25)]:
        operands = [draw(generator, name, text) for text in types]
        if name in ("gather", "scatter", "scatter_add"):
            mask = int(attributes.strip(" {}"))
            lengths = [n for axis, n in enumerate(operands[0].shape) if mask >> axis & 1]
            operands[-len(lengths) :] = [draw(generator, name, types[-1], n) for n in lengths]
        if name.startswith("dynamic_"):
            # Most starts are near their axis; the others keep the extremes that they drew.
            mask = int(attributes.strip(" {}"))
            lengths = [n for axis, n in enumerate(operands[0].shape) if mask >> axis & 1]
            for place, n in enumerate(lengths, -len(lengths)):
                if generator.random() < 0.9:
                    start = np.asarray(generator.integers(-n - 1, n + 1))
                    operands[place] = start.astype(operands[place].dtype)
        cases.append((name, operands, attributes, result))
    check_cases(cases)


@pytest.mark.parametrize(("causal", "biased"), [(1, False), (0, True), (1, True)])
def test_attention_keeps_a_hidden_nan_out_of_its_result_and_gradients(causal, biased):
    generator = np.random.default_rng(0)
    q, k, v, incoming = (
        generator.uniform(-1, 1, (1, length, 2, 3)).astype(np.float32) for length in (4, 5, 5, 4)
    )
    k[0, 4], v[0, 4], v[0, 2, 0] = np.nan, np.inf, (np.nan, np.inf, -np.inf)
    incoming[0, 1, 1, 0] = np.nan
    bias = [np.broadcast_to(np.where(np.tri(4, 5), 0, -np.inf), (1, 2, 4, 5)).astype(np.float32)]
    operands, bias, mask = [q, k, v, np.asarray(np.float32(0.5))], bias * biased, f"{{{causal}}}"
    forward = ("attention_forward", operands + bias, mask, (type_name(q), "f32[1,2,4]"))
    text, arrays = graph_text([forward])
    with parsed(text) as graph:
        y, logsumexp = run_in_xla(graph, arrays)
    assert np.isfinite(y[0, :2]).all()
    assert np.isfinite(logsumexp).all()
    gradients = tuple(map(type_name, (q, k, v)))
    backward = ("attention_backward", [*operands, incoming, logsumexp, *bias], mask, gradients)
    check_cases([forward, backward])


def test_nested_calls_agree_with_ref():
    generator = np.random.default_rng(0)
    with parsed((SOURCE / "tests/ir/nested.graph").read_text()) as graph, opened("ref") as device:
        arrays = [generator.uniform(-1, 1, shape).astype(np.float32) for shape in [(2, 4), (4, 4)]]
        arrays += [np.asarray(np.float32(0.5))]
        found = run_in_xla(graph, arrays)
        count, outputs = listed([Tensor()] * len(found))
        arguments = listed([upload(device, array) for array in arrays])
        call("graph_apply", graph, device, *arguments, count, outputs)
        for value, output in zip(found, outputs, strict=True):
            np.testing.assert_allclose(value, download(output), rtol=1e-5, atol=1e-6)


def test_names_reach_xla_as_text():
    name = r"a \"b\" \\ \n\t\u0001 <&> é"
    text = f"""stepmark graph 1
        %0 = scalar {{0}} : i32[]
        %1 = input {{0}} : i32[]
        %2 = subtract %0 %1 : i32[] scope "{name}" source "{name}" 7
        %3 = negate %2 : i32[] source "{name}" -1
        outputs %3 %0 %3"""
    with parsed(text) as graph:
        assert run_in_xla(graph, [np.int32(10), np.int32(3)]) == [7, 3, 7]
        with ir.Context() as context:
            location = re.search(r"= (loc\(.*)", text_from("graph_to_stablehlo", graph))[1]
            scope = ir.Attribute.parse(location[4:].split('("')[0], context)
            assert scope.value == 'a "b" \\ \n\t\x01 <&> é'


class Gpt:
    """The model of examples/gpt.c, with dropout, and with no bias before attention.

    The gradient of the keys' bias is zero but for rounding, which AdamW scales up to a whole step.
    """

    BATCH, LENGTH, WIDTH, HEADS, LAYERS, VOCABULARY = 4, 32, 64, 4, 2, 50

    def __init__(self, device):
        self.device, self.generator, self.parameters = device, np.random.default_rng(1), []
        width = self.WIDTH
        self.tokens = self.parameter(self.VOCABULARY, width)
        self.positions = self.parameter(self.LENGTH, width)
        shapes = [(width,), (width, width), (width,), (4 * width, width), (width, 4 * width)]
        self.blocks = [
            [self.parameter(3 * width, width), *(self.affine(*shape) for shape in shapes)]
            for _ in range(self.LAYERS)
        ]
        self.final_norm = self.affine(width)

    def parameter(self, *shape, mean=0.0):
        values = self.generator.normal(mean, 0.1, shape).astype(np.float32)
        self.parameters.append(op("watch", op("keep", upload(self.device, values))))
        return self.parameters[-1]

    def affine(self, *shape):
        return self.parameter(*shape, mean=len(shape) == 1), self.parameter(shape[0])

    def attend(self, qkv):
        qkv = op("reshape", qkv, dims(self.BATCH, self.LENGTH, 3, self.HEADS, -1))
        count, parts = listed([Tensor()] * 3)
        call("unstack", op("permute_dims", qkv, dims(2, 0, 3, 1, 4)), c_int64(0), count, parts)
        options = AttentionOptions(ctypes.sizeof(AttentionOptions), True)
        heads = op("permute_dims", op("attention", *parts, byref(options)), dims(0, 2, 1, 3))
        return op("reshape", heads, dims(self.BATCH, self.LENGTH, -1))

    def loss(self):
        text = self.generator.integers(0, self.VOCABULARY, (self.BATCH, self.LENGTH + 1), np.int32)
        x = op(
            "add", op("embedding", upload(self.device, text[:, :-1]), self.tokens), self.positions
        )
        for qkv, norm1, projection, norm2, up, down in self.blocks:
            heads = self.attend(op("linear", op("layer_norm", x, *norm1, None), qkv, Tensor()))
            x = op("add", x, op("linear", heads, *projection))
            hidden = op("gelu_tanh", op("linear", op("layer_norm", x, *norm2, None), *up))
            x = op("add", x, op("dropout", op("linear", hidden, *down), c_double(0.1), True))
        x = op("reshape", op("layer_norm", x, *self.final_norm, None), dims(-1, self.WIDTH))
        logits = op("linear", x, self.tokens, Tensor())
        return op("cross_entropy", logits, upload(self.device, text[:, 1:].ravel()), None)


def test_a_whole_gpt_training_step_agrees_with_cpu():
    with opened("cpu") as device:
        model, optimizer = Gpt(device), ctypes.c_void_p()
        count, parameters = listed(model.parameters)
        call("adamw_create", count, parameters, None, byref(optimizer))
        for _ in range(3):  # so that the last starts from moments that are not zero
            call("mark_step", device)
            call("sync", device)
            loss, gradients = model.loss(), (Tensor * count.value)()
            call("grad", loss, count, parameters, gradients)
            op("clip_grad_norm", count, gradients, c_double(1))
            rate = op("scalar", device, SM_F32, c_double(1e-3))
            call("optimizer_step", optimizer, count, gradients, rate)
        live = (Tensor * 1000)()
        outputs = [loss, *gradients, *live[: library.sm_live_tensors(device, live, c_size_t(1000))]]

        step = ctypes.c_void_p()
        call("graph_of", *listed(outputs), byref(step))
        text = text_from("graph_to_text", step)
        library.sm_graph_release(step)
        argument_count, arguments = listed([Tensor()] * len(re.findall("= (input|scalar) ", text)))
        call("pending_arguments", *listed(outputs), argument_count, arguments)
        with parsed(text) as graph:
            found = run_in_xla(graph, [download(argument) for argument in arguments])
        call("sync_tensors", *listed(outputs))
        expected = [download(output) for output in outputs]
        library.sm_optimizer_destroy(optimizer)

    assert len(expected) == 4 * count.value + 2
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)]
    print(
        f"{len(errors)} outputs; worst error, relative to its tensor's largest: {max(errors):.1e}"
    )
    assert max(errors) < 1e-4
