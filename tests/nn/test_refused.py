"""Bad input to mulacc.nn gets a message with the numbers, and nothing is written."""

import numpy as np
import pytest

import mulacc
from mulacc import nn


def ones(*shape):
    return np.ones(shape, np.float32)


X, IMAGE, Q = ones(3, 5), ones(1, 2, 6, 6), ones(1, 6, 2, 8)

CASES = [
    (nn.add, (X, ones(4)), {}, (3, 5), ValueError, r"\(3, 5\).*\(4,\)"),
    (nn.exp, (X,), {}, (5,), ValueError, r"\(5,\).*\(3, 5\)"),
    (nn.exp, (np.ones(3),), {}, (3,), TypeError, "float64"),
    (nn.activate, (X, "swish"), {}, (3, 5), ValueError, "swish"),
    (nn.clamp, (X, 2, 1), {}, (3, 5), ValueError, "2, 1"),
    (nn.softmax, (X, 2), {}, (3, 5), ValueError, "axis 2"),
    (nn.sum, (X, (1, -1)), {}, (3,), ValueError, "twice"),
    (nn.max, (ones(3, 0), 1), {}, (3,), ValueError, r"\[3, 0\]"),
    (nn.top_k, (X, 6), {}, (3, 6), ValueError, "6.* 5"),
    (nn.gather, (X, [0, 3]), {}, (2, 5), IndexError, r"\[1\] is 3.* 3 "),
    (nn.gather, (X, [[0], [-4]]), {}, (2, 1, 5), ValueError, r"\[1, 0\] is -4"),
    (nn.gather, (X, [2**32]), {}, (1, 5), IndexError, "4294967296"),
    (nn.gather, (X, np.uint64([2**64 - 1])), {}, (1, 5), IndexError, "18446744073709551615"),
    (nn.gather, (X, [0.5]), {}, (1, 5), TypeError, "integer"),
    (nn.scatter, (X, [0, 1, 9]), {}, (9, 5), IndexError, "is 9"),
    (nn.scatter, (X, [0, 1]), {}, (9, 5), ValueError, r"\[3, 5\].*\[2, 5\]"),
    (nn.cross_entropy, (X, [0, 5, 1]), {"gradient": True}, (3, 5), IndexError, "5 classes"),
    (nn.cross_entropy, (X, [0, 1]), {"gradient": True}, (3, 5), ValueError, r"\[2\].*\[3\]"),
    (nn.layer_norm, (X, ones(3)), {}, (3, 5), ValueError, r"weight.*\[3\].*\[3, 5\]"),
    (nn.rms_norm, (X,), {"eps": -1}, (3, 5), ValueError, "-1"),
    (nn.batch_norm, (X, ones(5), ones(4)), {}, (3, 5), ValueError, r"variance.*\[4\].*\[5\]"),
    (nn.batch_norm, (X, None, None), {}, (3, 5), ValueError, "mean"),
    (nn.batch_norm, (X[:1], None, None), {"training": True}, (1, 5), ValueError, "more than one"),
    (nn.batch_norm, (X, [0] * 5, ones(5)), {"training": True}, (3, 5), TypeError, "mean is a list"),
    (nn.max_pool, (X, 2), {}, (3, 2), ValueError, r"\(3, 5\)"),
    (nn.max_pool, (IMAGE, 7), {}, (1, 2, 1, 1), ValueError, "7 .* 6"),
    (nn.avg_pool, (IMAGE, 2, 0), {}, (1, 2, 3, 3), ValueError, "stride has 0"),
    (nn.avg_pool, (IMAGE, 2, 2, 2), {}, (1, 2, 5, 5), ValueError, "padding"),
    (
        nn.avg_pool_gradient,
        ((1, 2, 6, 6), IMAGE, 2),
        {},
        (1, 2, 6, 6),
        ValueError,
        r"\[1, 2, 3, 3\]",
    ),
    (nn.attention, (Q, Q[:, :4], Q[:, :4]), {}, Q.shape, ValueError, "6 heads.* 4 "),
    (nn.attention, (Q, Q[..., :7], Q), {}, Q.shape, ValueError, r"\[1, 6, 2, 7\].*width"),
    (nn.attention, (Q, Q, Q[:, :, :1]), {}, Q.shape, ValueError, "length"),
    (nn.attention, (Q[0], Q[0], Q[0]), {}, Q.shape[1:], ValueError, r"\[6, 2, 8\]"),
    (nn.attention, (Q, Q, Q), {"mask": ones(3)}, Q.shape, ValueError, r"\[3\].*\[1, 6, 2, 2\]"),
    (nn.attention, (Q, Q, Q), {"key_count": 3}, Q.shape, IndexError, "3.* 2 keys"),
    (nn.attention, (Q, Q, Q), {"scale": np.nan}, Q.shape, ValueError, "nan"),
    *(
        (nn.attention, (Q, Q, Q), options, Q.shape, error, message)
        for options, error, message in [
            ({"window": 0}, ValueError, "window is 0"),
            ({"window": (2, 0)}, TypeError, "window is"),
            ({"soft_cap": 0}, ValueError, "soft_cap is 0"),
            ({"soft_cap": -1}, ValueError, "soft_cap is -1"),
            ({"query_start": [[0, 2]]}, ValueError, r"query_start.*\[1, 2\]"),
            ({"query_start": [0, 2, 1]}, IndexError, r"query_start\[2\] is 1, after 2"),
            ({"query_start": [0, 3]}, IndexError, r"query_start\[1\] is 3.* 2 queries"),
            ({"key_start": [0, 1, 2]}, ValueError, "key_start has 3 entries.* batch of 1"),
            ({"key_start": [-1, 2]}, IndexError, r"key_start\[0\] is -1"),
            ({"key_start": [2, 1]}, IndexError, r"key_start\[1\] is 1, after 2"),
            ({"key_start": [1, 2], "key_count": 2}, IndexError, "key_count is 2.* only 1"),
            ({"key_start": [0, 2], "page_table": [[0]]}, ValueError, "both"),
            ({"page_table": [0]}, ValueError, r"page_table.*\[1\]"),
            ({"page_table": [[0, 1]]}, IndexError, r"page_table\[0, 1\] is 1.* 1 pages"),
            ({"page_table": [[0, 0]], "key_count": 5}, IndexError, "5.* 4 keys"),
        ]
    ),
    *(
        (nn.attention, (Q, Q, v), {}, Q.shape, error, message)
        for v, error, message in [
            (mulacc.quantize(Q, "int4"), TypeError, "v is quantised to int4"),
            (mulacc.quantize(Q, symmetric=False), NotImplementedError, "zero points"),
            (mulacc.quantize(Q, axis=2, group_size=32), NotImplementedError, "group_axis is 2"),
            (mulacc.Quantized(Q.astype("b"), ones(3)), ValueError, r"scale.*\[3\]"),
            (mulacc.quantize(Q[..., None]), ValueError, "32, 64 or 128"),
        ]
    ),
    (nn.Philox().dropout, (X, 1.5), {}, (3, 5), ValueError, "1.5"),
    (nn.Philox().uniform, (1, 0, 3), {}, (3,), ValueError, "1 and 0"),
    (nn.Philox(-1).normal, (0, 1, 3), {}, (3,), ValueError, "seed=-1"),
]


@pytest.mark.parametrize(("function", "arguments", "options", "shape", "error", "message"), CASES)
def test_refused(function, arguments, options, shape, error, message):
    out = np.full(shape, 7, np.float32)
    with pytest.raises(error, match=message):
        function(*arguments, **options, out=out)
    assert (out == 7).all()


def test_overlap():
    x = ones(1, 1, 8, 8)
    with pytest.raises(ValueError, match="overlaps"):
        nn.softmax(x, out=x.swapaxes(2, 3))
    with pytest.raises(ValueError, match="overlaps"):
        nn.attention(x, x, x, out=x)
    assert (x == 1).all()
