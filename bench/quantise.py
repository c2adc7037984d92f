"""Compare `encode_blocks` with ggml's quantiser, without an importance matrix, on one thread.

It prints each format's relative RMS error on normal weights, on heavy-tailed ones (Student's t with
3 degrees of freedom) and on a model's, and the nanoseconds that a weight takes.
"""

import argparse
import ctypes
import functools
import time
from collections.abc import Callable

import gguf
import ml_dtypes  # noqa: F401 - importing it teaches NumPy bfloat16
import numpy as np
import safetensors.numpy

import mulacc

FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4"
Encoder = Callable[[np.ndarray, str], np.ndarray]


def by_ggml(library: ctypes.CDLL, w: np.ndarray, name: str) -> np.ndarray:
    kind = gguf.GGMLQuantizationType[name.upper()]
    blocks = np.empty(gguf.quant_shape_to_byte_shape(w.shape, kind), np.uint8)
    pointers = (ctypes.c_void_p(x.ctypes.data) for x in (w, blocks))
    library.ggml_quantize_chunk(kind, *pointers, *map(ctypes.c_int64, (0, *w.shape)), None)
    return blocks


def by_mulacc(context: mulacc.Context, w: np.ndarray, name: str) -> np.ndarray:
    return mulacc.encode_blocks(w.T, name, context=context)


def error(encode: Encoder, w: np.ndarray, name: str) -> float:
    values = gguf.quants.dequantize(encode(w, name), gguf.GGMLQuantizationType[name.upper()])
    return np.linalg.norm(values.astype(float) - w) / np.linalg.norm(w.astype(float))


def nanoseconds(encoders: list[Encoder], w: np.ndarray, name: str) -> np.ndarray:
    """Return the median of each encoder, which take turns."""
    times = np.empty((5, len(encoders)))
    for turn, i in np.ndindex(times.shape):
        start = time.perf_counter_ns()
        encoders[i](w, name)
        times[turn, i] = time.perf_counter_ns() - start
    return np.median(times, 0) / w.size


def model_weights(path: str) -> np.ndarray:
    """Return the first 16 rows of each matrix, end to end."""
    matrices = (w for _, w in sorted(safetensors.numpy.load_file(path).items()) if w.ndim == 2)
    weights = np.concatenate([w[:16].astype(np.float32).ravel() for w in matrices])
    return weights[: weights.size // 1024 * 1024].reshape(-1, 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggml", help="the path of libggml-base.so")
    parser.add_argument("--model", help="a .safetensors file")
    parser.add_argument("--formats", nargs="+", default=FORMATS.split())
    arguments = parser.parse_args()
    encoders = [
        functools.partial(by_mulacc, mulacc.Context(threads=1)),
        functools.partial(by_ggml, ctypes.CDLL(arguments.ggml)),
    ]
    shape = 64, 1024
    samples = {
        "normal": 0.02 * np.random.default_rng(0).standard_normal(shape, np.float32),
        "heavy-tailed": 0.02 * np.random.default_rng(0).standard_t(3, shape).astype(np.float32),
    }
    if arguments.model:
        samples["model"] = model_weights(arguments.model)
    timed = np.tile(samples["normal"], (16, 1))
    print("mulacc, ggml", *(f"{title:>18}" for title in (*samples, "ns a weight")))
    for name in arguments.formats:
        cells = [
            "{:.5f}, {:.5f}".format(*(error(encode, w, name) for encode in encoders))
            for w in samples.values()
        ]
        cells.append("{:.1f}, {:.1f}".format(*nanoseconds(encoders, timed, name)))
        print(f"{name:12}", *(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
