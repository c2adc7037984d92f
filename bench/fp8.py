"""Times products with E4M3 weights on the CPU, beside PyTorch's ways to use the same weights.

The ratios are mulacc's speed over that of each way. The last two convert the weights beforehand,
and so take two and four times the memory.
"""

import argparse
from functools import partial

import numpy as np
import torch
from torch.nn.functional import linear

import mulacc
from attention import seconds

FP8 = torch.float8_e4m3fn


def compare(m: int, codes: torch.Tensor, scale: torch.Tensor) -> None:
    x, wide = torch.randn(m, codes.shape[1]), codes.float() * scale
    ours = mulacc.bind(mulacc.matmul, x, mulacc.pack_fp8(codes, scale))
    ways = [
        lambda: torch._scaled_mm(
            x.to(FP8), codes.T, torch.tensor(1.0), scale, out_dtype=torch.float32
        ),
        lambda: linear(x, codes.float()) * scale,
        partial(linear, x.bfloat16(), wide.bfloat16()),
        partial(linear, x, wide),
    ]
    want = linear(x, wide)
    for call, tolerance in zip([ours, *ways], [1e-4, 0.1, 1e-4, 0.02, 0], strict=True):
        np.testing.assert_allclose(torch.asarray(call()).float(), want, 0, tolerance * want.max())
    own, *theirs = seconds(ours, *ways, rounds=5)
    print(f"{m:4}{own * 1e3:10.2f}", *(f"{time / own:11.2f}" for time in theirs), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--size", type=int, default=4096, help="k and n")
    arguments = parser.parse_args()
    mulacc.set_num_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    codes = (50 * torch.randn(arguments.size, arguments.size)).to(FP8)
    print("rows mulacc ms  _scaled_mm  converting     as bf16      as f32")
    for m in 1, 4, 16, 64, 256:
        compare(m, codes, torch.tensor(0.001))


if __name__ == "__main__":
    main()
