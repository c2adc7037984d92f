"""Times mulacc's bf16 convolutions on a GPU beside cuDNN, autotuned, as PyTorch calls it."""

import argparse
import sys
from pathlib import Path

import torch
from torch.nn import functional

import mulacc
from timing import Call, compare

sys.path.append(str(Path(__file__).parents[1]))
from shape_file import BUILT_IN, read_shapes

COLUMNS = "c_in,h,w,c_out,kh,kw,stride_h,stride_w,pad_h,pad_w,dil_h,dil_w,groups,count"
FORMS = ("forward", "fused", "data", "filter")


def image(*shape: int) -> torch.Tensor:
    values = torch.randn(shape, dtype=torch.bfloat16, device="cuda")
    return values.contiguous(memory_format=torch.channels_last)


def calls(row: dict[str, int], batch: int) -> dict[str, tuple[Call, Call]]:
    """Return ours and the peer's for each form. Each returns its result."""
    how = [(row[f"{name}_h"], row[f"{name}_w"]) for name in ("stride", "pad", "dil")] + [
        row["groups"]
    ]
    x = image(batch, row["c_in"], row["h"], row["w"])
    w = image(row["c_out"], row["c_in"] // row["groups"], row["kh"], row["kw"])
    dy, bias = (
        torch.randn_like(functional.conv2d(x, w, None, *how)),
        image(1, row["c_out"], 1, 1).flatten(),
    )
    y, dx, dw = (torch.empty_like(like) for like in (dy, x, w))
    scratch = {"workspace": torch.empty(1 << 29, dtype=torch.uint8, device="cuda")}

    def backward(which: int) -> torch.Tensor:
        wanted = [i == which for i in range(3)]
        return torch.ops.aten.convolution_backward(
            dy, x, w, None, *how[:3], False, (0, 0), how[3], wanted
        )[which]

    return {
        "forward": (
            lambda _: mulacc.conv2d(x, w, None, *how, out=y, **scratch),
            lambda _: functional.conv2d(x, w, None, *how),
        ),
        "fused": (
            lambda _: mulacc.conv2d(x, w, bias, *how, c=dy, activation="relu", out=y, **scratch),
            lambda _: functional.conv2d(x, w, bias, *how).add_(dy).relu_(),
        ),
        "data": (
            lambda _: mulacc.conv2d_input(x.shape, w, dy, *how, out=dx, **scratch),
            lambda _: backward(0),
        ),
        "filter": (
            lambda _: mulacc.conv2d_weight(x, w.shape, dy, *how, out=dw, **scratch),
            lambda _: backward(1),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, help="a CSV file of layers")
    parser.add_argument("--set", help="by default resnet50, or all of --shapes")
    parser.add_argument("--batch", type=int, default=64)
    arguments = parser.parse_args()
    rows = read_shapes(arguments.shapes or BUILT_IN / "conv.csv", COLUMNS.split(","))
    sets = dict.fromkeys(row.set for row in rows)
    chosen = arguments.set or (None if arguments.shapes else "resnet50")
    if chosen and chosen not in sets:
        parser.error(f"there is no set '{chosen}'; the sets are {' '.join(sets)}")
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(1)
    print(f"{mulacc.devices()[0]['name']}, cuDNN {torch.backends.cudnn.version()}")
    print(f"{'our us, the peer us, ratio':26}", *(f"{form:>18}" for form in FORMS))
    totals = {form: [0.0, 0.0] for form in FORMS}
    for _, name, sizes in (row for row in rows if chosen in (None, row.set)):
        print(f"{name:26}", end="")
        for form, (ours, peer) in calls(sizes, arguments.batch).items():
            got, expected = torch.from_dlpack(ours(0)).float(), peer(0).float()
            if not (error := (got - expected).norm() / expected.norm()) < 1e-2:
                raise SystemExit(f"{name} {form} differs by {error}")
            own, theirs, ratio = compare(ours, peer)
            totals[form][0] += own * sizes["count"]
            totals[form][1] += theirs * sizes["count"]
            print(f" {own * 1e6:6.1f} {theirs * 1e6:6.1f} {ratio:4.2f}", end="", flush=True)
        print()
    print(
        f"{'all the layers':26}",
        *(f"{a * 1e6:6.0f} {b * 1e6:6.0f} {b / a:4.2f}" for a, b in totals.values()),
    )


if __name__ == "__main__":
    main()
