"""Every struct and constant of the C headers.

tests/abi/test_binding.py compares this module and `library` with the headers in both directions, so
a name that is added to either side alone fails it.
"""

import ctypes
import struct
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any

# Each constant is the C one without its MULACC_ prefix, and each class is the struct that it names.
OK = 0
ERROR_ARGUMENT = 1
ERROR_TYPE = 2
ERROR_UNSUPPORTED = 3
ERROR_MEMORY = 4
ERROR_ENVIRONMENT = 5
ERROR_INDEX = 6
ERROR_NO_BACKEND = 7
ERROR_NO_DRIVER = 8
ERROR_NO_DEVICE = 9
ERROR_POINTER = 10
ERROR_DEVICE_MEMORY = 11
ERROR_FORKED = 12
ERROR_DEVICE = 13

DEVICE_CPU = 0
DEVICE_CUDA = 1
ALL_STREAMS = -1

F32 = 1
F64 = 2
BF16 = 3
F16 = 4
S8 = 5
U8 = 6
S32 = 7
TF32 = 8
S4 = 9
U4 = 10
CF32 = 11
CF64 = 12
S64 = 13
E4M3 = 14
E5M2 = 15
PACKED = 64

IDENTITY = 0
RELU = 1
CLAMP = 2
GELU = 3
GELU_TANH = 4
SILU = 5
SIGMOID = 6
TANH = 7

CONV_DEFAULT = 0
CONV_FAST = 1
CONV_IMPLICIT = 2
CONV_POINTWISE = 3
CONV_DEPTHWISE = 4
CONV_GROUPED = 5
CONV_PLANAR = 6
CONV_WINOGRAD_2 = 7
CONV_WINOGRAD_4 = 8
CONV_FFT = 9
MAX_CONV_STEP = 1 << 24

FFT_NONE = 0
FFT_FORWARD = 1
FFT_INVERSE = 2
FFT_DCT1 = 3
FFT_DCT2 = 4
FFT_DCT3 = 5
FFT_DCT4 = 6
FFT_DST1 = 7
FFT_DST2 = 8
FFT_DST3 = 9
FFT_DST4 = 10
FFT_HARTLEY = 11
MAX_FFT_LOG2 = 36

SIGNAL_AUTO = 0
SIGNAL_DIRECT = 1
SIGNAL_FFT = 2
SIGNAL_FULL = 0
SIGNAL_SAME = 1
SIGNAL_VALID = 2
STFT_ZEROS = 0
STFT_EVEN = 1
STFT_ODD = 2
STFT_EDGE = 3

EXP = 64
LOG = 65
SQRT = 66
ADD = 128
SUBTRACT = 129
MULTIPLY = 130
DIVIDE = 131
MAXIMUM = 132
MINIMUM = 133
REDUCE_SUM = 192
REDUCE_MEAN = 193
REDUCE_MAX = 194
REDUCE_MIN = 195
REDUCE_ARGMAX = 196
REDUCE_ARGMIN = 197
RANDOM_BITS = 256
RANDOM_UNIFORM = 257
RANDOM_NORMAL = 258
POOL_MAX = 0
POOL_AVERAGE = 1
POOL_AVERAGE_PADDED = 2
MAX_TOP_K = 1 << 20
ROPE_HALVES = 0
ROPE_ADJACENT = 1

MAX_ATTENTION_WIDTH = 2048

MAX_RANK = 8
MAX_THREADS = 1024
REPRODUCIBLE = 1
ROUND_TO_TF32 = 2
QUANTIZE_A = 4
CONJUGATE_A = 8
CONJUGATE_B = 16
SPLIT_TF32 = 32
STRASSEN = 64


class Tensor(ctypes.Structure):
    """mulacc_tensor."""

    _fields_ = (
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("quantization", c_void_p),
        ("size", c_int64 * MAX_RANK),
        ("stride", c_int64 * MAX_RANK),
    )


class Quantization(ctypes.Structure):
    """mulacc_quantization."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("group_axis", c_int32),
        ("scale", c_void_p),
        ("zero", c_void_p),
        ("group_size", c_int64),
        ("table", c_void_p),
    )


class DeviceInfo(ctypes.Structure):
    """mulacc_device_info."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("major", c_int32),
        ("minor", c_int32),
        ("processors", c_int32),
        ("memory_bytes", c_uint64),
        ("name", ctypes.c_char * 256),
    )


class PackParams(ctypes.Structure):
    """mulacc_pack_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("type", c_int32),
        ("group_size", c_int64),
        ("table", c_void_p),
        ("format", c_char_p),
    )


class PackedInfo(ctypes.Structure):
    """mulacc_packed_info."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("type", c_int32),
        ("has_scales", c_int32),
        ("has_zeros", c_int32),
        ("group_size", c_int64),
        ("table", c_void_p),
        ("format", c_char_p),
        ("block_bytes", c_uint64),
    )


class GroupedParams(ctypes.Structure):
    """mulacc_grouped_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("a_rows", c_void_p),
        ("out_rows", c_void_p),
    )


class ConvParams(ctypes.Structure):
    """mulacc_conv_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("algorithm", c_int32),
        ("transposed", c_int32),
        ("groups", c_int32),
        ("stride", c_int64 * 3),
        ("dilation", c_int64 * 3),
        ("pad_before", c_int64 * 3),
        ("pad_after", c_int64 * 3),
    )


class FftParams(ctypes.Structure):
    """mulacc_fft_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("orthogonalize", c_int32),
        ("kind", c_int32 * MAX_RANK),
        ("scale", c_double),
    )


class SignalParams(ctypes.Structure):
    """mulacc_signal_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("algorithm", c_int32),
        ("mode", c_int32),
        ("correlate", c_int32),
        ("batch_axes", c_uint64),
    )


class FirParams(ctypes.Structure):
    """mulacc_fir_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("algorithm", c_int32),
    )


class StftParams(ctypes.Structure):
    """mulacc_stft_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("pad_mode", c_int32),
        ("pad", c_int64),
        ("hop", c_int64),
        ("fft_length", c_int64),
        ("scale", c_double),
    )


class CrossEntropyParams(ctypes.Structure):
    """mulacc_cross_entropy_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("axis", c_int32),
        ("dx_scale", c_double),
        ("class_weights", c_void_p),
        ("label_smoothing", c_double),
        ("ignore_index", c_int64),
        ("ignores", c_int32),
        ("averages", c_int32),
        ("dloss", c_void_p),
    )


class NormParams(ctypes.Structure):
    """mulacc_norm_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("axis", c_int32),
        ("eps", c_double),
        ("weight", c_void_p),
        ("bias", c_void_p),
    )


class RopeParams(ctypes.Structure):
    """mulacc_rope_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("pairing", c_int32),
        ("positions", c_void_p),
    )


class BatchNormParams(ctypes.Structure):
    """mulacc_batch_norm_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("training", c_int32),
        ("eps", c_double),
        ("momentum", c_double),
        ("weight", c_void_p),
        ("bias", c_void_p),
        ("mean", c_void_p),
        ("variance", c_void_p),
    )


class PoolParams(ctypes.Structure):
    """mulacc_pool_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("kind", c_int32),
        ("window", c_int64 * 3),
        ("stride", c_int64 * 3),
        ("dilation", c_int64 * 3),
        ("pad_before", c_int64 * 3),
        ("pad_after", c_int64 * 3),
    )


class AttentionParams(ctypes.Structure):
    """mulacc_attention_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("causal", c_int32),
        ("scale", c_double),
        ("mask", c_void_p),
        ("key_count", c_void_p),
        ("window", c_int32),
        ("round_weights", c_int32),
        ("soft_cap", c_double),
        ("query_start", c_void_p),
        ("key_start", c_void_p),
        ("page_table", c_void_p),
        ("log_sum_exp", c_void_p),
    )


class GroupNormParams(ctypes.Structure):
    """mulacc_group_norm_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("groups", c_int32),
        ("eps", c_double),
        ("weight", c_void_p),
        ("bias", c_void_p),
    )


class AdamwParams(ctypes.Structure):
    """mulacc_adamw_params."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("maximize", c_int32),
        ("rate", c_double),
        ("beta1", c_double),
        ("beta2", c_double),
        ("eps", c_double),
        ("weight_decay", c_double),
        ("rate_scale", c_void_p),
        ("gradient_scale", c_void_p),
    )


class Philox(ctypes.Structure):
    """mulacc_philox."""

    _fields_ = (
        ("seed", c_uint64),
        ("sequence", c_uint64),
        ("offset", c_uint64),
    )


class Epilogue(ctypes.Structure):
    """mulacc_epilogue."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("activation", c_int32),
        ("alpha", c_double),
        ("beta", c_double),
        ("c", c_void_p),
        ("bias", c_void_p),
        ("addend", c_void_p),
        ("clamp_min", c_double),
        ("clamp_max", c_double),
        ("alpha_imaginary", c_double),
        ("beta_imaginary", c_double),
        ("gated", c_int64),
    )


class Options(ctypes.Structure):
    """mulacc_options."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_uint64),
    )


class ContextOptions(ctypes.Structure):
    """mulacc_context_options."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("threads", c_int32),
        ("isa", c_char_p),
        ("allocate", c_void_p),
        ("release", c_void_p),
        ("user", c_void_p),
        ("disable", c_char_p),
        ("run_team", c_void_p),
        ("pool", c_void_p),
    )


class Info(ctypes.Structure):
    """mulacc_info."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        ("version", c_char_p),
        ("isa", c_char_p),
        ("features", c_char_p),
        ("l2_bytes", c_int64),
    )


class Choice(ctypes.Structure):
    """mulacc_choice."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        ("workspace_bytes", c_uint64),
        ("kernel", c_char_p),
        ("method", c_char_p),
    )


def packer(structure: type[ctypes.Structure], used: int = 0) -> Callable[..., bytes]:
    """Return a function that turns the members of `structure`, in order, into its bytes.

    That is several times faster than setting the members one by one. The function takes the first
    `used` entries of each array member, and leaves the rest zero.
    """
    codes = []
    for field in structure._fields_:
        member: Any = field[1]
        if hasattr(member, "_length_"):
            entry = member._type_
            unused = ctypes.sizeof(member) - used * ctypes.sizeof(entry)
            codes.append(f"{used}{entry._type_}{unused}x")
        else:
            codes.append(member._type_)
    return struct.Struct("".join(codes)).pack
