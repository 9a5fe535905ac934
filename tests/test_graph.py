"""The graph passes: what they leave of small models, and that the answers stay right."""

import numpy as np
import onnx
import pytest
from models import Lowering, ints, write

from tvmbench.devices.gpu import Gpu
from tvmbench.errors import InputError
from tvmbench.workloads import Activation, Tail

SAME = "<pads = [1, 1, 1, 1]>"
POSITIVE = np.linspace(0.5, 2, 8, dtype=np.float32)
NORM = {"gamma": (8,), "beta": (8,), "mean": (8,), "var": POSITIVE}


def test_norm_residual_and_activation_join_the_convolution(lower):
    body = f"""
        a = Conv {SAME} (x, w)
        b = Conv {SAME} (a, w)
        c = BatchNormalization(b, gamma, beta, mean, var)
        d = Add(a, c)
        e = Relu(d)
        y = GlobalAveragePool(e)
    """
    lowering = lower(body, w=(8, 8, 3, 3), **NORM)
    assert lowering.ops == ["conv2d", "conv2d", "avg_pool2d"]
    assert lowering.kernels[1].tail == Tail(True, Activation("relu"))


@pytest.mark.parametrize(
    ("zeros", "sparse"),
    [(np.s_[:0], False), (np.s_[:9], False), (np.s_[:, :3], False), (np.s_[:9, 2], True)],
)
def test_only_weights_that_keep_inputs_from_some_results_are_sparse(lower, zeros, sparse):
    weights = np.random.default_rng(0).standard_normal((32, 8), np.float32)
    weights[zeros] = 0
    (kernel,) = lower("y = MatMul(x, w)", "float[6, 32] x", w=weights).kernels
    assert kernel.work.sparse == sparse


def test_only_the_ends_are_transposed(lower):
    body = f"""
        a = Conv {SAME} (x, w)
        b = Tanh(a)
        c = Mul(a, b)
        d = Mul(c, per_channel)
        e = MaxPool <kernel_shape = [2, 2]> (d)
        y = Conv(e, w)
    """
    lowering = lower(body, w=(8, 8, 3, 3), per_channel=(8, 1, 1))
    assert sum("transpose" in symbol for symbol in lowering.generic) == 2


def test_a_channels_last_model_has_no_transposes(lower):
    body = """
        a = Transpose <perm = [0, 3, 1, 2]> (x)
        b = Conv(a, w)
        y = Transpose <perm = [0, 2, 3, 1]> (b)
    """
    assert lower(body, w=(5, 11, 3, 3)).generic == []


def test_the_first_layer_reads_the_image_as_it_lies(lower):
    lowering = lower("a = Conv(x, w) y = Relu(a)", "float[2, 3, 9, 11] x", w=(8, 3, 3, 3))
    assert lowering.kernels[0].work.planar
    assert len(lowering.generic) == 1


def test_a_result_with_two_readers_is_not_fused_away(lower):
    body = "y = Conv(x, w) z = Relu(y)"
    lowering = lower(body, outputs="float[] y, float[] z", w=(8, 8, 1, 1))
    assert lowering.kernels[0].tail == Tail()


@pytest.mark.parametrize(
    "steps",
    [
        "b = Sub(k, a) y = Div(b, var)",
        "b = Mul(a, k) c = Add(b, k) y = LeakyRelu <alpha = 0.3> (c)",
        "b = BatchNormalization(a, gamma, beta, mean, var) y = HardSwish(b)",
        "y = Clip(a, , high)",
        "b = Sigmoid(a) y = Mul(b, a)",
        "y = Sigmoid(a)",
        "y = HardSigmoid <alpha = 0.4, beta = 0.3> (a)",
    ],
)
def test_constants_and_activations_fold_into_a_dense_layer(lower, steps):
    body = f"a = Gemm <alpha = 0.5, beta = 2.0> (x, w, k) {steps}"
    lowering = lower(body, "float[3, 20] x", w=(20, 8), k=(8,), high=np.float32(0.2), **NORM)
    assert (lowering.ops, lowering.generic) == (["dense"], [])


@pytest.mark.parametrize(
    "steps",
    [
        "b = Relu(a) y = Mul(b, k)",
        "b = Add(a, x) y = Mul(b, k)",
        "b = Relu(a) y = Add(b, x)",
        "y = Add(a, a)",
        "b = Relu(a) c = Sigmoid(b) y = Mul(b, c)",
        "b = Relu(a) y = HardSwish(b)",
        "b = Sigmoid(a) c = Mul(a, b) y = Add(b, c)",
        "y = Div(k, a)",
        "y = Add(a, per_row)",
        "y = Mul(a, per_row)",
        "y = Clip(a, high, low)",
    ],
)
def test_what_must_not_be_folded_stays_right(lower, steps):
    bounds = {"high": np.float32(0.2), "low": np.float32(-0.2)}
    body = f"a = MatMul(x, w) {steps}"
    assert lower(body, "float[8, 8] x", w=(8, 8), k=POSITIVE, per_row=(8, 1), **bounds).generic


def test_branches_write_straight_into_their_concatenation(lower):
    body = f"""
        s = Conv(x, w1)
        a = Conv(s, w5)
        b = Conv {SAME} (s, w3)
        c = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (s)
        inner = Concat <axis = 1> (b, c)
        all = Concat <axis = 1> (a, inner)
        y = Conv(all, last)
    """
    weights = {"w1": (8, 8, 1, 1), "w5": (5, 8, 1, 1), "w3": (9, 8, 3, 3), "last": (4, 22, 1, 1)}
    lowering = lower(body, **weights)
    assert "scale" not in lowering.ops
    assert [kernel.operand_pitches[-1] for kernel in lowering.kernels] == [8, 22, 22, 22, 4]


def test_growing_concatenations_share_one_buffer(lower):
    body = f"""
        a = Conv(x, w8)
        b = Conv {SAME} (a, w3)
        ab = Concat <axis = 1> (a, b)
        c = Conv(ab, w16)
        abc = Concat <axis = 1> (a, b, c)
        y = AveragePool <kernel_shape = [2, 2]> (abc)
    """
    lowering = lower(body, w8=(8, 8, 1, 1), w3=(8, 8, 3, 3), w16=(3, 16, 1, 1))
    assert lowering.ops == ["conv2d", "conv2d", "conv2d", "avg_pool2d"]
    assert not any("concat" in symbol for symbol in lowering.generic)


@pytest.mark.parametrize(
    "steps",
    [
        "y = Concat <axis = 1> (a, a, x)",
        "b = Tanh(a) y = Concat <axis = 1> (a, b)",
        "b = Conv(a, w) c = Concat <axis = 1> (a, b) d = Concat <axis = 1> (b, a) y = Sub(c, d)",
        "b = Conv(a, w) y = Concat <axis = 2> (a, b)",
        "b = Conv(a, w) y = Concat <axis = 0> (a, b)",
        "b = Conv(a, w) c = Add(b, a) d = Concat <axis = 1> (c, a) y = Relu(d)",
        "b = Flatten(a) c = Flatten(x) y = Concat <axis = -1> (b, c)",
    ],
)
def test_awkward_concatenations_stay_right(lower, steps):
    assert "conv2d" in lower(f"a = Conv(x, w) {steps}", w=(8, 8, 1, 1)).ops


def test_a_long_chain_reuses_its_memory(lower):
    layers = " ".join(f"c{i} = Conv(v{i}, w) v{i + 1} = Add(c{i}, v{i})" for i in range(12))
    lowering = lower(f"v0 = Conv(x, w) {layers} y = Relu(v12)", w=(8, 8, 1, 1))
    assert lowering.program.arena_size <= 2 * 8192  # two tensors of two pages each


@pytest.mark.pitfall("Untuned Relax is a hundred times slower than Relay was")
@pytest.mark.parametrize(
    "node",
    [
        'Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)',
        'Conv <auto_pad = "SAME_LOWER", strides = [2, 3]> (x, w)',
        "Conv <pads = [0, 1, 2, 3], dilations = [2, 1], group = 2> (x, half)",
        "Conv <group = 8> (x, doubling)",
        'MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [2, 2], strides = [2, 2]> (x)',
        "MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)",
        "MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)",
        "MaxPool <kernel_shape = [2, 3], dilations = [2, 2]> (x)",
        "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)",
        "AveragePool <kernel_shape = [3, 3], pads = [1, 0, 1, 2], count_include_pad = 1> (x)",
        "AveragePool <kernel_shape = [4, 4], strides = [2, 2], pads = [1, 1, 1, 1], "
        "ceil_mode = 1, count_include_pad = 1> (x)",
        "GlobalMaxPool(x)",
        "ReduceMean <keepdims = 0> (x, axes)",
        "Softmax <axis = 1> (x)",
        "LayerNormalization <axis = 2> (x, plane, row)",
        "BatchNormalization(x, gamma, beta, mean, var)",
        "MatMul(x, matrix)",
        "MatMul(x, stack)",
    ],
)
def test_operator_runs_on_a_template(lower, node):
    weights = {"w": (4, 8, 2, 4), "half": (6, 4, 3, 2), "doubling": (16, 1, 3, 3)}
    matrices = {"matrix": (11, 5), "stack": (2, 8, 11, 5), "axes": ints(1, -2)}
    weights |= {"plane": (9, 11), "row": (11,)}
    assert len(lower(f"y = {node}", **weights, **matrices, **NORM).kernels) == 1


@pytest.mark.parametrize(
    "body",
    [
        "y = LogSoftmax(x)",
        "y = ReduceSum(x)",
        "a = ArgMax <axis = 1> (x) y = Cast <to = 1> (a)",
        "a, b = Split <axis = 1, num_outputs = 2> (x) y = Mul(a, b)",
        "y = Slice(x, one, three, one)",
        'y = Pad <mode = "reflect"> (x, pads)',
        'y = Resize <mode = "linear"> (x, , scales)',
        "y = LRN <size = 3> (x)",
        "y = CumSum(x, axis)",
        "y, i = TopK(x, three)",
        "a = Erf(x) y = PRelu(a, slope)",
        "y = Identity(x)",
        "a = Less(x, slope) b = Not(a) c = And(b, seen) y = Where(c, x, slope)",
    ],
)
def test_operator_without_a_template(lower, body):
    constants = {
        "seen": np.arange(9 * 11).reshape(9, 11) % 3 > 0,
        "one": ints(1),
        "three": ints(3),
        "axis": np.int64(2),
        "pads": ints(0, 0, 1, 2, 0, 0, 2, 1),
        "scales": np.float32([1, 1, 2, 2]),
    }
    assert lower(body, **constants, slope=(8, 1, 1)).kernels == []


def test_zero_padding_before_a_max_pool_stays_zero(lower):
    body = "a = Pad(x, pads) y = MaxPool <kernel_shape = [2, 2]> (a)"
    assert lower(body, pads=ints(0, 0, 1, 1, 0, 0, 1, 1)).ops == ["max_pool2d"]


def test_old_opsets_are_upgraded(lower):
    body = "a = Conv(x, w) b = Clip <min = 0.0, max = 0.5> (a) y = Softmax(b)"
    assert lower(body, opset=9, w=(8, 8, 3, 3)).kernels[0].tail.activation.kind == "clip"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "Upsample(a, scales)"),
        (10, "Resize(a, scales)"),
        (10, 'Resize <mode = "linear"> (a, scales)'),
        (9, "Slice <starts = [1, -5], ends = [7, 99], axes = [1, 3]> (a)"),
    ],
)
def test_old_forms_that_tvm_cannot_import(lower, opset, node):
    constants = {"w": (40, 8, 3, 3), "scales": np.float32([1, 1, 2, 3])}
    assert lower(f"a = Conv(x, w) y = {node}", opset=opset, **constants).ops == ["conv2d"]


@pytest.mark.pitfall("ONNX files with dynamic axes failed to import")
def test_a_shape_that_depends_on_the_data_is_refused_by_node(lower):
    with pytest.raises(InputError, match=r"NonZero.*make_y"):
        lower("y = NonZero(x)", outputs="int64[] y")


@pytest.mark.pitfall("Untuned Relax is a hundred times slower than Relay was")
def test_generic_kernels_are_threaded_and_vectorised(cpu):
    import tvm
    from tvm import te, topi

    from tvmbench.kernels.cpu import generic

    x = te.placeholder((96, 256), name="x")
    for result in (topi.nn.softmax(x), topi.transpose(x), topi.sum(x, axis=0), topi.exp(x)):
        function = generic.schedule(te.create_prim_func([x, result]), cpu.lanes)
        text = tvm.IRModule.from_expr(function).script()
        assert "T.parallel" in text
        assert "T.vectorized" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("node", "gates"),
    [
        ("y, h, c = LSTM <hidden_size = 5> (x, w, r)", 4),
        ("y, h, c = LSTM <hidden_size = 5, clip = 0.4, BOTH> (x, w, r, b, lengths, h0, h0, p)", 4),
        ('y, h, c = LSTM <hidden_size = 5, input_forget = 1, direction = "reverse"> (x, w, r)', 4),
        ("y, h = GRU <hidden_size = 5> (x, w, r, b)", 3),
        (
            "y, h = GRU <hidden_size = 5, linear_before_reset = 1, BOTH> (x, w, r, b, lengths, h0)",
            3,
        ),
        ('y, h = RNN <hidden_size = 5, activations = ["Relu", "Tanh"], BOTH> (x, w, r, b)', 1),
    ],
)
def test_recurrent_layers_are_unrolled(lower, node, gates):
    ways, rows = 1 + ("BOTH" in node), 5 * gates
    weights = {"w": (ways, rows, 3), "r": (ways, rows, 5), "b": (ways, 2 * rows), "p": (ways, 15)}
    weights |= {"h0": (ways, 2, 5), "lengths": np.array([4, 2], np.int32)}
    outputs = ", ".join(f"float[] {name.strip()}" for name in node.partition("=")[0].split(","))
    body = node.replace("BOTH", 'direction = "bidirectional"')
    assert "dense" in lower(body, "float[4, 2, 3] x", outputs, **weights).ops


@pytest.mark.slow
def test_an_unrolled_layer_shares_its_weights_and_kernels_between_steps(lower):
    def unrolled(steps):
        node, weights = (
            "y = GRU <hidden_size = 96> (x, w, r)",
            {"w": (1, 288, 3), "r": (1, 288, 96)},
        )
        program = lower(node, f"float[{steps}, 1, 3] x", **weights).program
        constants = {place for step in program.steps for place in getattr(step, "constants", ())}
        return len(program.generic), sum(place.size for place in constants)

    assert unrolled(3) == unrolled(12)


def test_a_maximum_of_infinities_is_infinite(lower):
    body = "a = Add(x, mask) b = ReduceMax(a, last) c = Neg(a) d = ReduceMin(c, last) y = Sub(b, d)"
    mask = np.where(np.arange(9) % 2, -np.inf, 0).astype(np.float32)[:, None]
    assert lower(body, mask=mask, last=ints(-1)).error < 1e-6


@pytest.mark.parametrize(
    ("op", "body"),
    [
        ("batch_matmul", "y = Attention <is_causal = 1> (x, x, x)"),
        ("rms_norm", "y = RMSNormalization(x, row)"),
        ("softmax", "a, mean_out = LayerNormalization(x, row) b = Mul(a, mean_out) y = Softmax(b)"),
        ("softmax", "a = GroupNormalization <num_groups = 2> (x, gamma, beta) y = Softmax(a)"),
    ],
)
def test_operators_that_tvm_lacks_or_mistakes(lower, op, body):
    assert op in lower(body, opset=23, row=(11,), **NORM).ops


def test_every_unsupported_operator_is_listed(lower):
    body = "a = Det(x) b = IsInf <detect_negative = 0> (a) c = Cast <to = 1> (b) y = Det(c)"
    with pytest.raises(InputError, match=r"(?s)Det.*make_a.*Det.*make_y.*IsInf.*make_b"):
        lower(body, "float[2, 2, 3, 3] x")


@pytest.mark.parametrize(
    ("table", "guards"),
    [
        ("t = Identity(w)", 0),
        ("t = Relu(x)", 0),
        # Only folding shows this table's size, by when the inputs' bounds are set.
        ("a = Sqrt(squares) b = Cast <to = 7> (a) t = Reshape(x, b)", 1),
    ],
)
def test_ids_are_checked_on_their_way_in_or_else_guarded(lower, table, guards):
    inputs, constants = "float[5, 4] x, int64[3] ids", {"squares": np.float32([100, 4])}
    lowering = lower(f"{table} y = Gather(t, ids)", inputs, w=(5, 4), **constants)
    assert len(lowering.program.guards) == guards


def test_the_ids_of_a_fused_embedding_are_guarded(tmp_path, cpu):
    body = "y, n = com.microsoft.EmbedLayerNormalization(ids, kinds, w, w, w, g, g)"
    signature = "(int32[1, 3] ids, int32[1, 3] kinds) => (float[1, 3, 4] y)"
    model = onnx.load(path := write(tmp_path / "m.onnx", signature, body, w=(5, 4), g=(4,)))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    assert len(Lowering(path, cpu).program.guards) == 2


@pytest.mark.parametrize(
    ("inputs", "body", "outputs", "named"),
    [
        ("bool[3] x", "y = Cast <to = 1> (x)", "float[] y", "an input of type bool"),
        ("float[3] x", "y = Cast <to = 3> (x)", "int8[] y", "an output of type int8"),
        ("float[3] x", "a = Cast <to = 5> (x) y = Cast <to = 1> (a)", "float[] y", "make_a"),
        ("float[3] x", "y = ArgMax(x)", "int64[] y", "ArgMax.*make_y"),
    ],
)
def test_what_wgsl_cannot_hold_is_refused(tmp_path, inputs, body, outputs, named):
    path = write(tmp_path / "m.onnx", f"({inputs}) => ({outputs})", body)
    with pytest.raises(InputError, match=named):
        Lowering(path, Gpu(target="vulkan", name="any", units=1))
