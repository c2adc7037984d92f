"""Loads libmulacc, declares its functions, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int32, c_int64, c_uint64, c_void_p
from typing import Any, TypeVar

from . import abi
from .abi import Tensor

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def _bundled_path() -> str:
    """Return the path of the library that was installed with the package."""
    beside = os.path.join(_PACKAGE, "libmulacc.so")
    if os.path.exists(beside):
        return beside
    # An editable install leaves it in the build folder. Only that needs this slow import.
    from importlib import resources

    return str(resources.files("mulacc") / "libmulacc.so")


PATH = os.path.abspath(os.environ.get("MULACC_LIBRARY") or _bundled_path())
# CDLL, unlike PyDLL, releases the GIL for each call.
_library = ctypes.CDLL(PATH)


def companion(name: str) -> str:
    """Return the path of another library of the package, which in a build folder is beside ours."""
    own = os.path.join(_PACKAGE, name)
    return own if os.path.exists(own) else os.path.join(os.path.dirname(PATH), name)


def _declare(name: str, result: type | None, *arguments: type) -> Callable[..., Any]:
    """Return the function mulacc_`name`. A status is a c_int32, and any pointer a c_void_p."""
    function = _library[f"mulacc_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


def _operator(name: str, *own: type) -> Any:  # noqa: ANN401
    """Declare a function that takes a context, then its `own` arguments, and then options.

    A struct or an array among those types stands for a pointer to one. The function's attribute
    `parameters` keeps them, for whatever follows a call's pointers.
    """
    parameters = c_void_p, *own, abi.Options
    passed = (c_void_p if issubclass(x, ctypes.Structure | ctypes.Array) else x for x in parameters)
    function: Any = _declare(name, c_int32, *passed)
    function.parameters = parameters
    return function


# This maps the C name of each function that takes a workspace to its `_query` function.
QUERIES: dict[str, Callable[..., int]] = {}


def _with_query(name: str, *own: type) -> Callable[..., Any]:
    """Declare an operator, and add its query to `QUERIES`."""
    function = _operator(name, *own)
    query = name.removesuffix("_run") + "_query"
    QUERIES[function.__name__] = _declare(query, c_int32, *function.argtypes, c_void_p)
    return function  # type: ignore[no-any-return]


version = _declare("version", c_int32)
error_message = _declare("error_message", c_char_p)
context_create = _declare("context_create", c_int32, c_void_p, c_void_p)
context_destroy = _declare("context_destroy", None, c_void_p)
set_num_threads = _declare("set_num_threads", c_int32, c_int32)
get_info = _declare("get_info", c_int32, c_void_p, c_void_p)
get_device_count = _declare("get_device_count", c_int32, c_int32, c_void_p)
get_device_info = _declare("get_device_info", c_int32, c_int32, c_int32, c_void_p)
get_device_of = _declare("get_device_of", c_int32, c_int32, c_void_p, c_void_p)
allocate = _declare("allocate", c_int32, c_void_p, c_uint64, c_void_p, c_void_p)
free = _declare("free", c_int32, *[c_void_p] * 3)
memcpy = _declare("memcpy", c_int32, *[c_void_p] * 3, c_uint64, c_void_p)
upload = _declare("upload", c_int32, *[c_void_p] * 3, c_uint64, c_void_p)
synchronize = _declare("synchronize", c_int32, c_void_p, c_void_p)
stream_create = _declare("stream_create", c_int32, c_void_p, c_void_p)
stream_destroy = _declare("stream_destroy", c_int32, c_void_p, c_void_p)
stream_wait = _declare("stream_wait", c_int32, *[c_void_p] * 3)
stream_capture_id = _declare("stream_capture_id", c_int32, *[c_void_p] * 3)
fence_create = _declare("fence_create", c_int32, *[c_void_p] * 3)
# These two keep the GIL: they return at once, and a thread that polls would fight others for it.
fence_query = ctypes.PYFUNCTYPE(c_int32, *[c_void_p] * 3)(("mulacc_fence_query", _library))
fence_destroy = ctypes.PYFUNCTYPE(c_int32, c_void_p, c_void_p)(("mulacc_fence_destroy", _library))
graph_begin = _declare("graph_begin", c_int32, c_void_p, c_void_p)
graph_end = _declare("graph_end", c_int32, *[c_void_p] * 3)
graph_launch = _declare("graph_launch", c_int32, *[c_void_p] * 3)
graph_destroy = _declare("graph_destroy", c_int32, c_void_p, c_void_p)
gemm = _with_query("gemm", *[Tensor] * 3, abi.Epilogue)
grouped_gemm = _declare("grouped_gemm", c_int32, *[c_void_p] * 3, c_int64, *[c_void_p] * 5)
convert = _operator("convert", Tensor, Tensor)
choose_scales = _operator("choose_scales", Tensor, Tensor)
unpack = _operator("unpack", c_void_p, c_int32, Tensor, Tensor)
pack = _declare("pack", c_int32, *[c_void_p] * 5)
pack_blocks = _declare(
    "pack_blocks",
    c_int32,
    c_void_p,
    c_void_p,
    c_uint64,
    c_char_p,
    c_int64,
    c_int64,
    c_void_p,
    c_void_p,
)
blocks_size = _declare("blocks_size", c_int32, c_char_p, c_int64, c_int64, c_void_p)
encode_blocks = _declare(
    "encode_blocks", c_int32, c_void_p, c_void_p, c_char_p, c_void_p, c_uint64, c_void_p
)
pack_fp8 = _declare("pack_fp8", c_int32, *[c_void_p] * 3, c_char_p, c_void_p, c_void_p)
packed_tensor = _declare("packed_tensor", c_void_p, c_void_p)
get_packed_info = _declare("get_packed_info", c_int32, c_void_p, c_void_p)
packed_export = _declare("packed_export", c_int32, *[c_void_p] * 6)
packed_export_blocks = _declare(
    "packed_export_blocks", c_int32, *[c_void_p] * 3, c_uint64, c_void_p
)
packed_bytes = _declare("packed_bytes", c_uint64, c_void_p)
packed_destroy = _declare("packed_destroy", None, c_void_p)
packed_destroy_on = _declare("packed_destroy_on", c_int32, c_void_p, c_void_p)
conv = _with_query("conv", *[Tensor] * 3, abi.ConvParams, abi.Epilogue)
conv_output_size = _declare("conv_output_size", c_int32, *[c_void_p] * 4)
conv_plan_create = _declare("conv_plan_create", c_int32, *[c_void_p] * 6)
conv_plan_run = _with_query("conv_plan_run", c_void_p, Tensor, Tensor, abi.Epilogue)
conv_plan_repack = _declare("conv_plan_repack", c_int32, *[c_void_p] * 4)
conv_plan_export = _declare("conv_plan_export", c_int32, *[c_void_p] * 6)
conv_filter_gradient = _with_query(
    "conv_filter_gradient", *[Tensor] * 3, abi.ConvParams, abi.Epilogue
)
conv_bias_gradient = _with_query("conv_bias_gradient", Tensor, Tensor, abi.Epilogue)
conv_plan_bytes = _declare("conv_plan_bytes", c_uint64, c_void_p)
conv_plan_destroy = _declare("conv_plan_destroy", None, c_void_p)
conv_plan_destroy_on = _declare("conv_plan_destroy_on", c_int32, c_void_p, c_void_p)
fft = _with_query("fft", Tensor, Tensor, abi.FftParams)
fft_plan_create = _declare("fft_plan_create", c_int32, *[c_void_p] * 6)
fft_plan_run = _with_query("fft_plan_run", *[c_void_p] * 3)
fft_plan_bytes = _declare("fft_plan_bytes", c_uint64, c_void_p)
fft_plan_destroy = _declare("fft_plan_destroy", None, c_void_p)
fft_fast_length = _declare("fft_fast_length", c_int64, c_int64)
signal_convolve = _with_query("signal_convolve", *[Tensor] * 3, abi.SignalParams)
fir_create = _declare("fir_create", c_int32, *[c_void_p] * 5)
fir_run = _with_query("fir_run", c_void_p, *[Tensor] * 3)
fir_bytes = _declare("fir_bytes", c_uint64, c_void_p)
fir_destroy = _declare("fir_destroy", None, c_void_p)
stft = _with_query("stft", *[Tensor] * 3, abi.StftParams)
istft = _with_query("istft", *[Tensor] * 3, abi.StftParams)
polyval = _operator("polyval", *[Tensor] * 3)
unary = _operator("unary", c_int32, Tensor, Tensor)
binary = _operator("binary", c_int32, *[Tensor] * 3)
activate = _operator("activate", c_int32, c_double * 2, Tensor, Tensor)
activate_gradient = _operator("activate_gradient", c_int32, c_double * 2, *[Tensor] * 3)
reduce = _operator("reduce", c_int32, Tensor, Tensor)
top_k = _operator("top_k", Tensor, c_int32, c_int32, Tensor, Tensor)
gather = _operator("gather", Tensor, c_int32, Tensor, Tensor)
scatter = _operator("scatter", Tensor, c_int32, Tensor, Tensor)
softmax = _operator("softmax", Tensor, c_int32, Tensor)
log_softmax = _operator("log_softmax", Tensor, c_int32, Tensor)
cross_entropy = _operator("cross_entropy", *[Tensor] * 4, abi.CrossEntropyParams)
layer_norm = _operator("layer_norm", Tensor, Tensor, abi.NormParams)
rms_norm = _operator("rms_norm", Tensor, Tensor, abi.NormParams)
add_layer_norm = _operator("add_layer_norm", *[Tensor] * 4, abi.NormParams)
add_rms_norm = _operator("add_rms_norm", *[Tensor] * 4, abi.NormParams)
rope = _operator("rope", *[Tensor] * 4, abi.RopeParams)
batch_norm = _operator("batch_norm", Tensor, Tensor, abi.BatchNormParams)
batch_norm_gradient = _operator("batch_norm_gradient", *[Tensor] * 5, abi.BatchNormParams)
fold_batch_norm = _operator("fold_batch_norm", *[Tensor] * 4, abi.BatchNormParams)
pool_output_size = _declare("pool_output_size", c_int32, c_void_p, c_void_p, c_int32, c_void_p)
pool = _operator("pool", *[Tensor] * 3, abi.PoolParams)
pool_gradient = _operator("pool_gradient", *[Tensor] * 3, abi.PoolParams)
attention = _with_query("attention", *[Tensor] * 4, abi.AttentionParams)
attention_gradient = _with_query("attention_gradient", *[Tensor] * 9, abi.AttentionParams)
rope_gradient = _operator("rope_gradient", *[Tensor] * 4, abi.RopeParams)
activate_gated = _operator("activate_gated", c_int32, c_double * 2, *[Tensor] * 3)
activate_gated_gradient = _operator("activate_gated_gradient", c_int32, c_double * 2, *[Tensor] * 5)
softmax_gradient = _operator("softmax_gradient", Tensor, Tensor, c_int32, Tensor)
log_softmax_gradient = _operator("log_softmax_gradient", Tensor, Tensor, c_int32, Tensor)
layer_norm_gradient = _with_query("layer_norm_gradient", *[Tensor] * 6, abi.NormParams)
rms_norm_gradient = _with_query("rms_norm_gradient", *[Tensor] * 6, abi.NormParams)
group_norm = _with_query("group_norm", Tensor, Tensor, abi.GroupNormParams)
group_norm_gradient = _with_query("group_norm_gradient", *[Tensor] * 5, abi.GroupNormParams)
scatter_add = _with_query("scatter_add", Tensor, c_int32, Tensor, Tensor)
# Its pointers are to arrays of tensors, which nothing may follow as if they were to one.
adamw = _declare("adamw", c_int32, c_void_p, c_int64, *[c_void_p] * 8)
QUERIES[adamw.__name__] = _declare("adamw_query", c_int32, c_void_p, c_int64, *[c_void_p] * 9)
random = _operator("random", abi.Philox, c_int32, c_double, c_double, Tensor)
dropout = _operator("dropout", abi.Philox, c_double, Tensor, Tensor)


# This gives a second object for a function, which has no `argtypes` and so converts nothing.
_untyped = functools.cache(_library.__getitem__)


def prepared(
    function: Callable[..., Any], arguments: tuple[object, ...]
) -> tuple[Callable[..., Any], tuple[object, ...]]:
    """Return the same call with its arguments converted, which saves up to a microsecond a run."""
    if (types := getattr(function, "argtypes", None)) is None:
        return function, arguments
    converted = tuple(kind.from_param(x) for kind, x in zip(types, arguments, strict=True))
    return _untyped(function.__name__), converted


class OutOfRangeError(IndexError, ValueError):
    """An element of an array of indices is out of range."""


class UnsupportedError(ValueError, NotImplementedError):
    """The arguments are each valid, but the library cannot serve them together."""


_EXCEPTIONS: dict[int, type[Exception]] = {
    abi.ERROR_ARGUMENT: ValueError,
    abi.ERROR_TYPE: TypeError,
    abi.ERROR_UNSUPPORTED: UnsupportedError,
    abi.ERROR_MEMORY: MemoryError,
    abi.ERROR_ENVIRONMENT: ValueError,
    abi.ERROR_INDEX: OutOfRangeError,
    abi.ERROR_POINTER: ValueError,
    abi.ERROR_DEVICE_MEMORY: MemoryError,
}


def check(status: int) -> None:
    """Raise the library's message if `status`, from this thread's latest call, is a failure."""
    if status:
        raise _EXCEPTIONS.get(status, RuntimeError)(error_message().decode(errors="replace"))


_Self = TypeVar("_Self")


class Resource:
    """An immutable object of the C library, destroyed when its last reference goes."""

    def __init__(
        self, create: Callable[..., int], destroy: Callable[..., None], *arguments: object
    ) -> None:
        """Call `create` with `arguments` and then the address that receives the handle."""
        handle = c_void_p()
        check(create(*arguments, ctypes.byref(handle)))
        self._handle = handle
        vars(handle)["owner"] = weakref.ref(self)
        # It is not destroyed at exit, when a daemon thread may still be in a call that uses it.
        self._finalizer = weakref.finalize(self, destroy, handle)
        self._finalizer.atexit = False

    def __copy__(self: _Self) -> _Self:
        """Return the same object: it is immutable, and must have one owner."""
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        """Return the same object, as `__copy__` does."""
        return self
