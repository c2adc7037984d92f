"""Times the fused operators of language models beside the calls that they replace, and PyTorch.

mulacc's calls are bound, so neither of its two sides pays for Python. PyTorch's are eager.
"""

import argparse
import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import mulacc
from mulacc import nn

Function = Callable[[], Any]
# Each has the arguments of `pack`, if it is packed, and the options of a product.
WEIGHTS: dict[str, tuple[dict[str, Any] | None, dict[str, Any]]] = {
    "f32": (None, {}),
    "bf16": ({"dtype": "bf16"}, {}),
    "int4": ({"dtype": "int4", "group_size": 32}, {"quantize_a": True}),
}
POOL = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def normal(*shape: int) -> Any:  # noqa: ANN401
    """Return repeats of the pool, which is much quicker than drawing so many."""
    return np.resize(np.roll(POOL, sum(shape)), shape)


def compare(
    title: str, fused: Function, separate: Function | None, pytorch: Function | None
) -> None:
    """Print the fused call's time, and its speed over each of the others', in alternation."""
    calls = [mulacc.bind(call) for call in (fused, separate) if call]
    calls += [pytorch] if pytorch else []
    got, *others = (np.asarray(call()).copy() for call in calls)
    for expected in others:
        np.testing.assert_allclose(got, expected, 0, 1e-4 * np.abs(expected).max())
    counts = [1 + int(2e-3 / timeit.timeit(call, number=1)) for call in calls]
    rounds = [
        [timeit.timeit(c, number=n) / n for c, n in zip(calls, counts, strict=True)]
        for _ in range(9)
    ]
    ratios = (statistics.median(r[i] / r[0] for r in rounds) for i in range(1, len(calls)))
    time = 1e6 * statistics.median(r[0] for r in rounds)
    cells = [" " * 9] * (not separate) + [f"{ratio:8.2f}x" for ratio in ratios]
    print(f"{title:48} {time:10.1f}", *cells, flush=True)


def swiglu(x: Any, w: Any, **options: Any) -> Any:  # noqa: ANN401
    h = mulacc.matmul(x, w, **options)
    gate, up = h[:, : w.shape[1] // 2], h[:, w.shape[1] // 2 :]
    return nn.multiply(nn.silu(gate, out=gate), up)


def torch_swiglu(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    gate, up = (x @ w).chunk(2, -1)
    return functional.silu(gate) * up


def gated() -> None:
    for k, n in ((576, 1536), (1024, 2900)):
        w = normal(2 * n, k).T / k**0.5
        for name, (how, options) in WEIGHTS.items():
            b = w if how is None else mulacc.pack(w, **how)
            for m in (1, 32, 512):
                x = normal(m, k)
                compare(
                    f"SwiGLU {m}x{k}x(2x{n}) {name}",
                    functools.partial(
                        mulacc.matmul, x, b, activation="silu", gated=True, **options
                    ),
                    functools.partial(swiglu, x, b, **options),
                    None if how else functools.partial(torch_swiglu, *map(torch.asarray, (x, w))),
                )


def experts(name: str, stack: Any, tokens: int, chosen: int) -> None:  # noqa: ANN401
    """Time one product that gathers each token's rows for its experts, and scatters the results."""
    (count, k, n), options = stack.shape, WEIGHTS[name][1]
    routes = np.argsort(normal(tokens, count))[:, :chosen].ravel()
    x, order, counts = normal(tokens, k), np.argsort(routes), np.bincount(routes, minlength=count)
    sources, back, ends = order // chosen, np.argsort(order), counts.cumsum()
    ranges = [(e, slice(ends[e] - counts[e], ends[e])) for e in range(count) if counts[e]]

    def separate() -> Any:  # noqa: ANN401
        rows, out = nn.gather(x, sources, 0), np.empty((len(order), n), np.float32)
        for e, own in ranges:
            mulacc.matmul(rows[own], stack[e], out=out[own], **options)
        return nn.gather(out, back, 0)

    def pytorch() -> torch.Tensor:
        rows, w = torch.asarray(x)[sources], torch.asarray(stack)
        return torch.cat([rows[own] @ w[e] for e, own in ranges])[back]

    compare(
        f"{tokens} tokens, {chosen} of {count} experts {k}x{n} {name}",
        lambda: mulacc.grouped_matmul(x, stack, counts, a_rows=sources, out_rows=order, **options),
        separate,
        pytorch if isinstance(stack, np.ndarray) else None,
    )


def grouped() -> None:
    w = normal(128, 384, 1024).swapaxes(1, 2)
    for name, (how, _) in WEIGHTS.items():
        stack = w if how is None else mulacc.pack(w, **how)
        for tokens, chosen in ((1, 2), (1, 8), (32, 8), (512, 8)):
            experts(name, stack, tokens, chosen)


def rope(tokens: int) -> None:
    x, cos, sin = normal(1, tokens, 32, 128).swapaxes(1, 2), normal(tokens, 64), normal(64, tokens)
    sin, u, v = sin.T.copy(), x[..., :64], x[..., 64:]
    c, s, first, second = map(torch.asarray, (cos, sin, u, v))

    def separate() -> Any:  # noqa: ANN401
        out = np.empty_like(x)
        nn.subtract(nn.multiply(u, cos), nn.multiply(v, sin), out=out[..., :64])
        nn.add(nn.multiply(v, cos), nn.multiply(u, sin), out=out[..., 64:])
        return out

    compare(
        f"RoPE of {tokens} tokens, 32 heads of 128",
        lambda: nn.rope(x, cos, sin),
        separate,
        lambda: torch.cat([first * c - second * s, second * c + first * s], -1),
    )


def rope_in_f64(tokens: int) -> None:
    """The element-wise operators take no f64, so only PyTorch is beside it."""
    x = normal(1, tokens, 32, 128).astype(float).swapaxes(1, 2)
    cos, sin = normal(2, tokens, 64).astype(float)
    c, s, u, v = map(torch.asarray, (cos, sin, x[..., :64], x[..., 64:]))
    pairs, turns = torch.asarray(x.view(complex)), torch.complex(c, s)
    compare(
        f"RoPE of {tokens} tokens in f64, halves",
        lambda: nn.rope(x, cos, sin),
        None,
        lambda: torch.cat([u * c - v * s, v * c + u * s], -1),
    )
    compare(
        f"RoPE of {tokens} tokens in f64, adjacent",
        lambda: nn.rope(x, cos, sin, pairing="adjacent"),
        None,
        lambda: torch.view_as_real(pairs * turns).flatten(-2),
    )


def add_norm(name: str, tokens: int, width: int) -> None:
    x, residual, weight = normal(tokens, width), normal(tokens + 1, width)[1:], normal(width)
    a, b, w = map(torch.asarray, (x, residual, weight))
    compare(
        f"add and {name} {tokens}x{width}",
        lambda: getattr(nn, f"add_{name}")(x, residual, weight)[0],
        lambda: getattr(nn, name)(nn.add(x, residual), weight),
        lambda: getattr(functional, name)(a + b, [width], w, eps=1e-5),
    )


def others() -> None:
    for tokens in (1, 512):
        rope(tokens)
        rope_in_f64(tokens)
        for name in ("rms_norm", "layer_norm"):
            for width in (576, 4096):
                add_norm(name, tokens, width)


def main() -> None:
    sets = {function.__name__: function for function in (gated, grouped, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--set", choices=sets)
    arguments = parser.parse_args()
    mulacc.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    print(f"{'':48} {'fused, us':>10} {'separate':>9} {'PyTorch':>9}")
    for name, run in sets.items():
        if arguments.set in (None, name):
            run()


if __name__ == "__main__":
    main()
