"""Times mulacc's batched transforms on a GPU beside cuFFT, as PyTorch calls it."""

import argparse
from collections.abc import Callable

import torch

import mulacc
from timing import compare

ELEMENTS = 1 << 26  # of a batch: ten times the L2 cache, in f32
TAPS = 256


def measure(name: str, ours: Callable, peer: Callable, *operands: torch.Tensor) -> None:
    bound = mulacc.bind(ours, *operands)
    wide = torch.complex128 if operands[0].is_complex() else torch.float64
    exact = peer(*(x[:4].to(wide) for x in operands))
    results = torch.from_dlpack(bound()), peer(*operands)
    errors = [float((y[:4] - exact).norm() / exact.norm()) for y in results]
    if not errors[0] < 50 * torch.finfo(operands[0].dtype).eps:
        raise SystemExit(f"{name} has the relative error {errors[0]}")
    own, theirs, ratio = compare(lambda _: bound(), lambda _: peer(*operands), in_graphs=False)
    rate = (operands[0].nbytes + results[0].nbytes) / own / 1e12
    times = f"{own * 1e6:8.0f} {theirs * 1e6:8.0f} {rate:5.2f} {ratio:5.2f}"
    print(f"{name:22} {times} {errors[0]:7.1e} {errors[1]:7.1e}", flush=True)


def signals(n: int, dtype: torch.dtype = torch.complex64) -> torch.Tensor:
    return torch.randn(max(4, ELEMENTS // n), n, dtype=dtype, device="cuda")


def convolutions(n: int) -> None:
    """The peer's signals are already padded, and its filter already transformed."""
    x, taps = signals(n), signals(TAPS)[:1].clone()
    x[:, n - TAPS + 1 :] = 0
    spectra = {t: torch.fft.fft(taps.to(t), n) / n for t in (torch.complex64, torch.complex128)}
    measure(
        f"convolution {n}",
        lambda x: mulacc.signal.fftconvolve(x[:, : n - TAPS + 1], taps, axes=1),
        lambda x: torch.fft.ifft(torch.fft.fft(x).mul_(spectra[x.dtype]), norm="forward"),
        x,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [64, 256, 1000, 1009, 3000, 4096, 16384, 65536, 65537, 1 << 20]
    parser.add_argument("lengths", nargs="*", type=int, default=usual)
    lengths = parser.parse_args().lengths
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, PyTorch {torch.__version__}")
    print("case                    ours us  peer us  TB/s ratio   error  peer's")
    for n in lengths:
        measure(f"complex {n}", mulacc.fft.fft, torch.fft.fft, signals(n))
    measure("complex 4096 in f64", mulacc.fft.fft, torch.fft.fft, signals(4096, torch.complex128))
    measure("real 4096", mulacc.fft.rfft, torch.fft.rfft, signals(4096, torch.float32))
    measure("complex 512x512", mulacc.fft.fft2, torch.fft.fft2, signals(1 << 18).view(-1, 512, 512))
    convolutions(4096)


if __name__ == "__main__":
    main()
