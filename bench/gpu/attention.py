"""Times mulacc's attention on a GPU beside the fastest of PyTorch's back ends."""

import argparse
import random
import re
import statistics
import warnings
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import mulacc
from timing import Call, compare, copies_for, quickest

FLASH = {"flash": SDPBackend.FLASH_ATTENTION}
PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, **FLASH, "efficient": SDPBackend.EFFICIENT_ATTENTION}


class Case(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    dtype: torch.dtype = torch.bfloat16
    mask: str = ""  # "padding" for each item's last keys, "boolean" for each query, or "bias"
    window: int | None = None
    soft_cap: float | None = None
    cache: str = ""  # "paged" or "int8", which the peers are spared: theirs is dense and of floats
    ragged: bool = False  # whether the items, of up to this length, are packed


def sweep(seed: int) -> list[Case]:
    draw, cases = random.Random(seed), []
    for _ in range(16):
        keys, key_heads = round(2 ** draw.uniform(6, 13)), draw.choice([2, 4, 8, 12])
        queries = draw.choice([1, keys, keys, round(keys ** draw.random())])
        batch, heads = (
            round(2 ** draw.uniform(0, 14 - keys.bit_length())),
            key_heads * draw.choice([1, 4]),
        )
        width, dtype = (
            draw.choice([32, 64, 64, 80, 96, 128, 128, 256]),
            draw.choice([torch.bfloat16, torch.float16]),
        )
        cases.append(
            Case(
                batch,
                heads,
                key_heads,
                queries,
                keys,
                width,
                queries == keys and draw.random() < 0.5,
                dtype,
            )
        )
    return cases


PREFILL = [
    Case(16384 // n, heads, key_heads, n, n, width, causal)
    for heads, key_heads, width in [(32, 8, 128), (32, 32, 64), (8, 4, 256)]
    for n in (1024, 4096, 16384)
    for causal in (False, True)
]
SETS = {
    "prefill": PREFILL,
    "prompt": [Case(1, 32, 8, n, n, 128, causal=True) for n in (512, 2048)],
    "without_wgmma": [case for case in PREFILL if case.keys < 16384],
    "short": [
        Case(256, 12, 12, 197, 197, 64),
        Case(64, 16, 16, 257, 257, 80),
        Case(256, 12, 12, 128, 128, 64),
        Case(32, 16, 16, 512, 512, 64),
        Case(32, 16, 16, 512, 512, 64, mask="padding"),
    ],
    "decode": [
        *(Case(batch, 32, 8, 1, n, 128) for batch in (1, 8, 64) for n in (1024, 8192, 32768)),
        Case(16, 32, 32, 1, 2048, 64),
        Case(4, 8, 4, 1, 8192, 256),
    ],
    "f32": [Case(4, 16, 16, n, 2048, w, dtype=torch.float32) for n in (1, 2048) for w in (64, 128)],
    "masks": [
        Case(4, 16, 16, n, n, width, mask=mask)
        for n, width in [(2048, 64), (2048, 128), (2048, 256), (577, 64)]
        for mask in ("boolean", "bias")
    ],
    "windows": [
        Case(1, 32, 8, 16384, 16384, 128, causal=True, window=4096),
        Case(2, 8, 4, 8192, 8192, 256, causal=True, window=1024),
        Case(8, 32, 8, 1, 16384, 128, window=4096),
    ],
    "caps": [
        Case(4, 32, 16, 4096, 4096, 128, causal=True, soft_cap=50),
        Case(4, 8, 4, 4096, 4096, 256, causal=True, soft_cap=50),
        Case(8, 32, 16, 1, 4096, 128, soft_cap=50),
    ],
    "ragged": [
        Case(16, 32, 8, 2048, 2048, 128, causal=True, ragged=True),
        Case(128, 12, 12, 512, 512, 64, ragged=True),
        Case(64, 32, 8, 1, 8192, 128, ragged=True),
    ],
    **{
        cache: [
            Case(2, 32, 8, 4096, 4096, 128, causal=True, cache=cache),
            *(Case(batch, 32, 8, 1, 8192, 128, cache=cache) for batch in (1, 8, 64)),
        ]
        for cache in ("paged", "int8")
    },
}
PAGE = 16


def mask_of(case: Case) -> torch.Tensor | None:
    keys, shape = torch.arange(case.keys, device="cuda"), (case.queries, case.keys)
    if case.mask == "padding":
        return keys < torch.randint(case.keys // 2, case.keys, (case.batch, 1, 1, 1), device="cuda")
    if case.mask == "boolean":
        return torch.rand(case.batch, 1, *shape, device="cuda") < 0.7
    if case.mask == "bias":
        return torch.randn(1, case.heads, *shape, dtype=case.dtype, device="cuda")
    return None


def stored(case: Case, x: torch.Tensor, pages: torch.Tensor) -> torch.Tensor | mulacc.Quantized:
    """Return keys or values as the case keeps them. Quantising also rounds `x` to match."""
    if case.cache == "paged":
        return x.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)[pages.argsort()]
    if case.cache == "int8":
        scale = x.abs().amax(3, keepdim=True).float() / 127
        codes = (x / scale).round().to(torch.int8)
        x.copy_(codes * scale)
        return mulacc.Quantized(codes, scale)
    return x


def check(
    case: Case, out: torch.Tensor, *operands: torch.Tensor, mask: torch.Tensor | None
) -> None:
    """Compare the last queries of an item's last head with a plain computation in f64."""
    q, k, v = (x[-1].double() for x in operands)
    q = q[-256:]
    scores = q @ k.T / case.width**0.5
    if case.soft_cap:
        scores = case.soft_cap * (scores / case.soft_cap).tanh()
    if mask is not None:
        rows = mask[-1, -1, -256:]
        scores += rows.double().log() if mask.dtype == torch.bool else rows
    keys = torch.arange(len(k), device="cuda")
    ahead = keys - keys[-len(q) :, None]
    hidden = (ahead.abs() >= (case.window or case.keys)) | (ahead > 0) & case.causal
    expected = scores.masked_fill(hidden, -torch.inf).softmax(1) @ v
    error = float((out[-1, -256:] - expected).norm() / expected.norm())
    if not (error < max(torch.finfo(case.dtype).eps, 1e-5) and out.isfinite().all()):
        raise SystemExit(f"{case} is wrong by {error}")


def compiled(case: Case, *operands: torch.Tensor) -> Call:
    """PyTorch has a soft cap only in FlexAttention, which it compiles. The case is causal."""
    cap, function = case.soft_cap or 0, torch.compile(flex_attention, dynamic=False)
    blocks = create_block_mask(lambda _b, _h, i, j: i >= j, None, None, case.queries, case.keys)

    def capped(score: torch.Tensor, _b: object, _h: object, _i: object, _j: object) -> torch.Tensor:
        return cap * (score / cap).tanh()

    return lambda _: function(*operands, capped, blocks, enable_gqa=True)


def measure(case: Case, context: mulacc.Context, backends: dict[str, SDPBackend]) -> float:
    draw = random.Random(0)
    lengths = [draw.randint(1, case.keys) if case.ragged else case.keys for _ in range(case.batch)]
    counts = [min(case.queries, n) if case.ragged else case.queries for n in lengths]
    starts = {
        name: torch.tensor([0, *accumulate(each)], dtype=torch.int32, device="cuda")
        for name, each in [("query_start", counts), ("key_start", lengths)]
    }

    def operand(heads: int, each: list[int]) -> torch.Tensor:
        shape = (1, sum(each), heads) if case.ragged else (case.batch, heads, each[0])
        x = torch.randn(*shape, case.width, dtype=case.dtype, device="cuda")
        return x.transpose(1, 2) if case.ragged else x

    q, k, mask = operand(case.heads, counts), operand(case.key_heads, lengths), mask_of(case)
    reach = min(case.window or case.keys, case.keys)
    read = 2 * k.nbytes * (reach if case.queries == 1 else case.keys) // case.keys
    read //= 1 + (case.cache == "int8")
    caches = [
        (torch.randn_like(k), torch.randn_like(k))
        for _ in range(copies_for(read) if case.queries == 1 else 1)
    ]
    out, pages = torch.full_like(q, torch.nan), torch.randperm(sum(lengths) // PAGE, device="cuda")
    options = {
        **{"causal": case.causal, "window": case.window, "soft_cap": case.soft_cap, "mask": mask},
        **{"out": out, "context": context, **(starts if case.ragged else {})},
        "page_table": pages.view(case.batch, -1).int() if case.cache == "paged" else None,
    }
    ours = [[stored(case, x, pages) for x in cache] for cache in caches]
    choice = mulacc.query(mulacc.nn.attention, q, *ours[0], **options)
    options["workspace"] = torch.empty(
        choice["workspace_bytes"] + 1, dtype=torch.uint8, device="cuda"
    )
    bound = [mulacc.bind(mulacc.nn.attention, q, *cache, **options) for cache in ours]
    bound[0]()
    last = [x[-1, :, -n:] for x, n in [(out, counts[-1]), (q, counts[-1])]]
    check(case, *last, *(x[-1, :, -lengths[-1] :] for x in caches[0]), mask=mask)

    def dense(backend: SDPBackend, i: int) -> torch.Tensor:
        cache = (x[:, :, -reach:] for x in caches[i % len(caches)])
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, *cache, mask, is_causal=case.causal, enable_gqa=case.heads > case.key_heads
            )

    def packed(i: int) -> object:
        """The flash kernel's own operator has the windows and starts that the function lacks."""
        operands = [x.transpose(1, 2) for x in (q, *caches[i % len(caches)])]
        return torch.ops.aten._flash_attention_forward(
            *(x[0] if case.ragged else x for x in operands),
            *(starts.values() if case.ragged else (None, None)),
            *(max(counts), max(lengths), 0.0, case.causal, False),
            window_size_left=case.window and case.window - 1,
            window_size_right=case.window and 0,
        )

    peers: dict[str, Call] = {name: partial(dense, backend) for name, backend in backends.items()}
    if case.ragged or (case.window and case.queries > 1):
        peers = {"flash": packed}
    elif case.soft_cap and case.queries > 1:
        peers = {"flex": compiled(case, q, *caches[0])}
    name, fastest = quickest(peers)
    own, theirs, ratio = compare(lambda i: bound[i % len(bound)](), fastest)
    scores = sum(
        count * min(reach, n) - case.causal * min(reach, n) ** 2 // 2
        for count, n in zip(counts, lengths, strict=True)
    )
    shape = "{:3} {:2}/{:<2} {:5} {:5} {:3} ".format(*case) + (case.mask or "causal" * case.causal)
    flops = 4 * scores * case.heads * case.width
    rates = f"{flops / own / 1e12:4.0f} {(read + 2 * q.nbytes) / own / 1e12:5.2f}"
    times = f"{own * 1e6:7.1f} {theirs * 1e6:7.1f}"
    print(f"{shape:33} {times} {rates} {ratio:5.2f} {name:9} {choice['kernel']}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="?", default="", help=f"a pattern for {', '.join(SETS)} and sweep"
    )
    parser.add_argument("--seed", type=int, default=0, help="draw other rows for the sweep")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PyTorch explains each back end that declines a call.
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    print(
        "batch, heads, queries, keys, width; our and the peer's microseconds; TFLOPS; TB/s; ratio"
    )
    for name, cases in (SETS | {"sweep": sweep(arguments.seed)}).items():
        if re.match(arguments.sets, name):
            portable = name == "without_wgmma"
            context = mulacc.Context(device="cuda", disable="wgmma" if portable else None)
            ratios = [measure(case, context, FLASH if portable else PEERS) for case in cases]
            print(
                f"{name}: mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}\n"
            )


if __name__ == "__main__":
    main()
