"""One valid call of every public function that takes an array."""

import inspect
from functools import partial
from typing import NamedTuple, get_type_hints

import numpy as np

import mulacc
from elementwise import BINARY, OF_ONE_ARRAY
from mulacc import fft, nn, signal

# An operand whose first axis is this long has a batch, which may have any other length.
BATCH = 5


class Case(NamedTuple):
    function: object
    operands: tuple  # the arrays
    public: object  # what `function` passes its keywords to

    def __call__(self, *operands, **options):
        return self.function(*(operands or self.operands), **options)

    def hints(self):
        return get_type_hints(self.public.__init__ if inspect.isclass(self.public) else self.public)

    def takes(self, option):
        keywords = inspect.signature(self.public).parameters
        if "options" in keywords:
            (shared,) = self.hints()["options"].__args__
            return option in keywords or option in shared.__annotations__
        return option in keywords


def public_names():
    """Each public object, with the public methods and properties of the classes."""
    found = {}
    for prefix, module in (("", mulacc), ("fft.", fft), ("nn.", nn), ("signal.", signal)):
        for name in module.__all__:
            found[prefix + name] = value = getattr(module, name)
            for member, part in inspect.getmembers(value) if inspect.isclass(value) else ():
                is_ours = inspect.isfunction(inspect.unwrap(part)) or isinstance(part, property)
                if is_ours and (member == "__call__" or member[0] != "_"):
                    found[f"{prefix}{name}.{member}"] = part
    return found


PUBLIC = public_names()
CASES = {}
_generator = np.random.default_rng(0)


def _floats(*shape):
    return _generator.uniform(0.5, 2, shape).astype(np.float32)


def _complex(*shape):
    return _floats(*shape) + 1j * _floats(*shape)


def _indices(limit, *shape):
    return _generator.integers(0, limit, shape)


def _add(names, *operands, call=lambda f, *operands, **options: f(*operands, **options)):
    for name in names.split():
        CASES[name] = Case(partial(call, PUBLIC[name]), operands, PUBLIC[name])


def _then(*rest, **fixed):
    """A call with these arguments after the arrays."""
    return lambda f, *operands, **options: f(*operands, *rest, **fixed, **options)


def _first(*first, rest=()):
    return lambda f, *operands, **options: f(*first, *operands, *rest, **options)


def _with_input_size(sizes, rest=()):
    """A gradient's call, with the batch of its last operand."""
    return lambda f, *operands, **options: f(
        (len(operands[-1]), *sizes), *operands, *rest, **options
    )


def _each(family, names):
    return " ".join(f"{family}.{name}" for name in names.split())


def _shape(x):
    return (len(x), *_shape(x[0])) if isinstance(x, list) else getattr(x, "shape", ())


def _updated(layer, update, w, bias, x, **options):
    made = layer(np.zeros(_shape(w), np.float32))
    update(made, w, bias, **options)
    return made(x)


def _added_to_zeros(scatter_add, x, indices, **options):
    out = options.pop("out", np.zeros((len(x) % 8, 4), np.float32))
    return scatter_add(x, indices, 1, out=out, **options)


def _stepped(adamw, w, gradient, **options):
    w, *moments = (nn.copy(w) for _ in range(3))
    adamw([w], [gradient], moments[:1], moments[1:], np.array(0), **options)
    return w


def _convolutions(rank):
    image, kernel, result = (6, 7, 8)[:rank], (2, 3, 2)[:rank], (5, 5, 7)[:rank]
    x, dy = _floats(BATCH, 3, *image), _floats(BATCH, 4, *result)
    w = _floats(4, 3, *kernel)
    _add(f"conv{rank}d_input", w, dy, call=_with_input_size(x.shape[1:]))
    _add(f"conv{rank}d_weight", x, dy, call=lambda f, x, dy, **k: f(x, w.shape, dy, **k))
    for name, layer, given, bias in (
        (f"conv{rank}d", f"Conv{rank}d", x, _floats(4)),
        (f"conv_transpose{rank}d", f"ConvTranspose{rank}d", dy, _floats(3)),
    ):
        made = PUBLIC[layer](w, bias)
        _add(name, given, w, bias)
        _add(layer, w, bias, call=lambda f, w, bias, x=given, **k: f(w, bias, **k)(x))
        _add(f"{layer}.__call__", given, call=_first(made))
        _add(f"{layer}.update", w, bias, call=partial(_updated, PUBLIC[layer], x=given))


_x, _y, _image = _floats(BATCH, 6), _floats(BATCH, 6), _floats(BATCH, 3, 6, 4)
_vectors = [_floats(3) for _ in range(4)]
_codes = _indices(100, BATCH, 6).astype(np.int8)

_add(
    "matmul",
    *(_x, _floats(6, 4), _floats(4), _floats(BATCH, 4), _floats(BATCH, 4)),
    call=lambda f, a, b, bias, c, addend, **k: f(a, b, bias=bias, c=c, addend=addend, **k),
)
_add(
    "grouped_matmul",
    *(_floats(6, 4), _floats(3, 4, 8), np.array([2, 2, 2]), _indices(6, 6), _floats(3, 8)),
    call=lambda f, a, w, counts, rows, bias, **k: f(
        a, w, counts, a_rows=rows, bias=bias, gated=True, **k
    ),
)
_add("pack", _x, call=lambda f, w, **k: f(w, **k).rows())
_add("Packed.rows Packed.columns", _indices(6, BATCH, 2), call=_first(mulacc.pack(_floats(6, 7))))
_add("cast", _x, call=_then("f16"))
_add("to_device", _x, call=_then("cpu"))
_add("choose_scales", _x, call=_then("uint8", axis=0))
_add("quantize", _x, _floats(6) / 50, call=lambda f, x, scale, **k: f(x, scale=scale, **k).codes)
_add(
    "Quantized",
    *(_codes, _floats(6), _codes[0] // 4),
    call=lambda f, *parts, **k: mulacc.dequantize(f(*parts, dtype="int8", **k)),
)
_add("dequantize", _codes, call=lambda f, q, **k: f(mulacc.Quantized(q, 2, dtype="int8"), **k))
for _rank in (1, 2, 3):
    _convolutions(_rank)
_add("conv_bias", _image)

_add(_each("fft", "fft ifft irfft hfft"), _complex(BATCH, 12))
_add(_each("fft", "rfft ihfft dct idct dst idst"), _floats(BATCH, 12))
_add(_each("fft", "fft2 ifft2 irfft2 hfft2"), _complex(BATCH, 4, 6))
_add(_each("fft", "rfft2 ihfft2"), _image)
_add(_each("fft", "fftn ifftn irfftn hfftn"), _complex(BATCH, 4, 6), call=_then(axes=(1, 2)))
_add(_each("fft", "rfftn ihfftn dctn idctn dstn idstn"), _image, call=_then(axes=(2, 1)))
_add("fft.transform", _image, call=_then(["hartley", "dst2"]))

_add(
    _each("signal", "convolve correlate fftconvolve oaconvolve"),
    *(_floats(BATCH, 30), _floats(BATCH, 4)),
    call=_then(axes=1),
)
_add("signal.choose_conv_method", _floats(30), _floats(4))
_add("signal.FIR", _floats(4), call=lambda f, taps, **k: f(taps, **k)(_x))
_add("signal.FIR.__call__", _x, call=lambda f, x, **k: f(signal.FIR([1, 2, 3]), x, **k))
_add(
    "signal.lfilter",
    *(_floats(3), _floats(1), _x, _floats(BATCH, 2)),
    call=lambda f, b, a, x, zi, **k: f(b, a, x, zi=zi, **k),
)
_add("signal.polyval", _floats(4), _x)
for _name, _given in (("signal.stft", _floats(BATCH, 40)), ("signal.istft", _complex(BATCH, 4, 9))):
    _add(_name, _given, _floats(6), call=lambda f, x, window, **k: f(x, 1, window, **k)[::-1])

_add(_each("nn", " ".join([*OF_ONE_ARRAY, "softmax", "log_softmax"])), _x)
_add(_each("nn", " ".join(BINARY)), _x, _y)
_add(_each("nn", "sum mean max min argmax argmin"), _x, call=_then(1))
_add("nn.activate", _x, call=_then("silu"))
_add("nn.activate_gradient", _x, _y, call=_then("silu"))
_add("nn.clamp", _x, call=_then(1, 1.5))
_add("nn.top_k", _x, call=_then(2))
_add("nn.gather", _x, _indices(6, 2, 3), call=_then(1))
_add(
    "nn.scatter",
    *(_x, _generator.permutation(6)),
    call=lambda f, x, i, **k: f(x, i, 1, **{"out": np.zeros((len(x) % 8, 6), np.float32)} | k),
)
_add(
    "nn.cross_entropy",
    *(_x, _indices(6, BATCH)),
    call=lambda f, *operands, **k: f(*operands, reduction="sum", gradient=True, **k)[::-1],
)
_add("nn.layer_norm nn.rms_norm", _x, _floats(6), _floats(6))
_add("nn.add_layer_norm nn.add_rms_norm", _x, _y, _floats(6), _floats(6))
_add("nn.rope", _image, _floats(7, 2), _floats(7, 2), _indices(7, 6))
_add("nn.batch_norm", _image, *_vectors)
_add("nn.batch_norm_gradient", _image, _floats(*_image.shape), _floats(3))
_add("nn.fold_batch_norm", _floats(3, 2, 2, 2), _floats(3), *_vectors)
_add("nn.max_pool nn.avg_pool", _image, call=_then(2))
_add("nn.global_max_pool nn.global_avg_pool", _image)
_pooled, _places = nn.max_pool(_image, 2, return_indices=True)
_add("nn.avg_pool_gradient", _pooled, call=_with_input_size((3, 6, 4), [2]))
_add("nn.max_pool_gradient", _pooled, _places, call=_with_input_size((3, 6, 4), [2]))
_add(
    "nn.attention",
    *(_image, _floats(BATCH, 1, 7, 4), _floats(BATCH, 1, 7, 2), _floats(6, 7)),
    1 + _indices(7, BATCH),
    call=lambda f, q, k, v, mask, count, **rest: f(q, k, v, mask=mask, key_count=count, **rest),
)
_add(
    "nn.attention_gradient",
    *(_image, _floats(BATCH, 1, 7, 4), _floats(BATCH, 1, 7, 2), _floats(BATCH, 3, 6, 2)),
    *(_floats(BATCH, 3, 6, 2), 9 + _floats(BATCH, 3, 6), _floats(6, 7)),
    call=lambda f, *x, **k: f(*x[:-1], mask=x[-1], mask_gradient=True, **k),
)
_add("nn.softmax_gradient nn.log_softmax_gradient nn.activate_gated", _x, _y)
_add("nn.activate_gated_gradient", _x, _y, _floats(BATCH, 6))
_add(
    "nn.layer_norm_gradient nn.rms_norm_gradient",
    *(_x, _y, _floats(6), _floats(BATCH, 6)),
    call=lambda f, *x, **k: f(*x[:-1], addend=x[-1], **k),
)
_add("nn.rope_gradient", _image, _floats(7, 2), _floats(7, 2), _indices(7, 6))
_add("nn.group_norm", _image, *_vectors[:2], call=lambda f, x, *rest, **k: f(x, 3, *rest, **k))
_add(
    "nn.group_norm_gradient",
    *(_image, _floats(*_image.shape), _floats(3)),
    call=lambda f, x, dy, weight, **k: f(x, dy, 1, weight, **k),
)
_add("nn.scatter_add", _x, _indices(4, 6), call=_added_to_zeros)
_add("nn.adamw", _x, _y, call=_stepped)
_add("nn.Philox.dropout", _x, call=lambda f, x, **k: f(nn.Philox(1), x, **k))
_add(
    "nn.Philox.bits nn.Philox.uniform nn.Philox.normal",
    call=lambda f, **k: f(nn.Philox(1), size=(BATCH, 6), **k),
)

# What a GPU refuses by name.
ONLY_ON_THE_CPU = _each(
    "nn",
    """activate_gated activate_gated_gradient adamw attention_gradient group_norm
    group_norm_gradient layer_norm_gradient log_softmax_gradient rms_norm_gradient rope_gradient
    scatter_add softmax_gradient""",
).split()

# What computes on no array of the host's, and NumPy's own functions, which fft passes on.
OTHERS = """
    Activation Bound Bound.__call__ Choice Context DeviceInfo Info Packed bind capture devices fft
    BoundRows BoundRows.__call__ bind_rows PackedStack encode_blocks pack_blocks pack_fp8
    accelerate info nn query set_num_threads signal synchronize
    Stream Stream.synchronize Stream.wait
    DeviceArray DeviceArray.numpy DeviceArray.reshape DeviceArray.swapaxes DeviceArray.transpose
    DeviceArray.view nn.Philox signal.FIR.reset fft.cache_info fft.clear_cache fft.next_fast_len
    fft.scipy_backend fft.fftfreq fft.rfftfreq fft.fftshift fft.ifftshift
""".split()  # noqa: SIM905


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def assert_agree(got, expected, *, same_type=True):
    """Results are the same but for the order of their sums. NaN fails."""
    for ours, right in zip(parts(got), parts(expected), strict=True):
        if isinstance(right, str):
            assert ours == right
            continue
        assert ours.shape == right.shape
        assert not same_type or ours.dtype.newbyteorder("=") == right.dtype
        ours, right = ours.astype(complex), right.astype(complex)
        assert (abs(ours - right) <= 1e-5 * abs(right).max(initial=1)).all()
