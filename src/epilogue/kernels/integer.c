/* The pass for an s32 output. Its arithmetic is exact, and wraps as that of unsigned integers. */
#include <math.h>

#include "epilogue/kernels/passes.h"
#include "format/kernels/values.h"

/* An absent term reads as zeros. */
INLINE uvec load_term(const struct view *view, int64_t i, int64_t j, int count) {
    if (!view->data)
        return (uvec){0};
    return v_load_codes(32, view_at(*view, i, j).data, view->column, count);
}

static ivec bound(double x) { return (ivec){0} + (int32_t)fmax(INT32_MIN, fmin(x, INT32_MAX)); }

static void integer_rows(const struct epilogue_call *call, const struct accumulators *block) {
    const struct accumulators b = *block;
    const struct epilogue *e = call->epilogue;
    const struct view *view = call->view;
    ASSUME(at_most_clamps(e));
    const uint32_t alpha = (int32_t)e->alpha, beta = (int32_t)e->beta;
    const bool clamps = e->activation == MULACC_CLAMP;
    const ivec low = bound(clamps ? e->low : -INFINITY), high = bound(clamps ? e->high : INFINITY);
    const char *from = b.data;
    for (int64_t i = b.i; i < b.i + b.m; i++, from += b.row)
        for (int64_t done = 0; done < b.n; done += LANES) {
            const int64_t j = b.j + done;
            const int count = lanes_left(b.n, done);
            uvec y = alpha * v_load_codes(32, from + done * REAL_BYTES, REAL_BYTES, count) +
                     beta * load_term(&view[C], i, j, count) + load_term(&view[BIAS], i, j, count);
            y = v_choose((ivec)y < low, (uvec)low, v_choose((ivec)y > high, (uvec)high, y));
            y += load_term(&view[ADDEND], i, j, count);
            v_store_codes(32, view_at(view[OUT], i, j).data, view[OUT].column, count, y);
        }
}

void PER_VARIANT(epilogue_for_s32)(const struct epilogue_call *call,
                                   const struct accumulators *block) {
    PER_VARIANT(epilogue_oriented)(integer_rows, true, call, block);
}
