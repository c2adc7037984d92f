"""Saves what PyTorch, NumPy and SciPy make of every kind of call that may reach a BLAS."""

import sys

import numpy as np
import scipy.linalg
import torch

torch.manual_seed(0)
example = torch.tensor([1 + 2j, 3 + 4j])
results = {"example": torch.dot(example, example)}
for dtype in (torch.float32, torch.float64, torch.complex64, torch.complex128):
    for n in (1, 5, 70):
        a, b, batch = (
            torch.randn(n, n, dtype=dtype),
            torch.randn(n, 9, dtype=dtype),
            torch.randn(3, n, n, dtype=dtype),
        )
        x, y, nans = b[:, 0], a[0], torch.full_like(b, torch.nan)
        square = a / n + 2 * torch.eye(n)
        image, kernel = torch.randn(2, 3, 8, 8, dtype=dtype), torch.randn(3, 3, 3, 3, dtype=dtype)
        sparse = (a * (a.abs() > 0.5)).to_sparse()
        dot = scipy.linalg.get_blas_funcs("dot", [x.numpy()])
        found = {
            "dot": torch.dot(x, y),
            "vdot": torch.vdot(y, x),
            "dot of a repeated value": torch.dot(x[:1].expand(n), y),
            "mm": a @ b,
            "adjoint": b.mH @ a.mT,
            "addmm": torch.addmm(b, a, b, beta=0.5, alpha=-2),
            "addmm erases": torch.addmm(nans, a, b, beta=0),
            "bmm": batch @ batch.mH,
            "mv": a @ x,
            "addmv": torch.addmv(y, a.T, x, beta=3),
            "addmv erases": torch.addmv(nans[:, 0], a, x, beta=0),
            "addmv of one row": torch.addmv(nans[:1, 0], a[:1], x, beta=0),
            "outer": torch.addr(a, x, y),
            "left solve": torch.linalg.solve_triangular(square.mH, b, upper=False),
            "right solve": torch.linalg.solve_triangular(square, b.T, upper=True, left=False),
            "solve": torch.linalg.solve(square, b),
            "cholesky": torch.linalg.cholesky(square @ square.mH),
            "svd": torch.linalg.svdvals(a),
            "sparse": torch.sparse.mm(sparse, b),
            "sparse sum": (sparse + sparse).coalesce().to_dense(),
            "convolution": torch.conv_transpose2d(torch.conv2d(image, kernel), kernel),
            "numpy": np.vdot(x.numpy(), (a.numpy() @ b.numpy())[:, 0]),
            "scipy": np.asarray(dot(x.numpy(), y.numpy()), x.numpy().dtype),
            "scipy solve": scipy.linalg.solve(square.numpy(), b.numpy()),
        }
        results |= {f"{name}, {dtype}, {n}": value for name, value in found.items()}
np.savez(sys.argv[1], **{name: np.asarray(value) for name, value in results.items()})
