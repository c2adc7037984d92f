/* What the signal operators share: their first checks, batches, and strided copies. */
#include "signal/support.h"

mulacc_status mla_check_signal(const char *name, const mulacc_tensor *t, mulacc_type type, int rank,
                               struct operand *operand) {
    TRY(mla_check_real_or_complex(name, t, operand));
    if (t->type != type)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s; with the other operands it must be %s", name,
                    type_name(t->type), type_name(type));
    if (rank >= 0 && t->rank != rank)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; its rank must be %d", name,
                    mla_shape_text(t).text, rank);
    return MULACC_OK;
}

mulacc_status mla_check_same_axes(const struct operand *operand, const struct operand *like,
                                  int count) {
    for (int axis = 0; axis < count; axis++)
        if (operand->tensor->size[axis] != like->tensor->size[axis])
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "%s has the shape %s and %s has %s, which differ on axis %d", operand->name,
                        mla_shape_text(operand->tensor).text, like->name,
                        mla_shape_text(like->tensor).text, axis);
    return MULACC_OK;
}

struct batch mla_batch_of(const mulacc_tensor *const tensor[BATCH_SIDES], int count) {
    struct batch batch = {.rank = count};
    for (int axis = 0; axis < count; axis++) {
        batch.size[axis] = tensor[0]->size[axis];
        for (int side = 0; side < BATCH_SIDES; side++)
            batch.step[axis][side] = tensor[side] ? step_along(tensor[side], axis) : 0;
    }
    return batch;
}

void mla_batch_offsets(const struct batch *batch, int64_t item, ptrdiff_t offset[BATCH_SIDES]) {
    memset(offset, 0, BATCH_SIDES * sizeof *offset);
    for (int axis = batch->rank - 1; axis >= 0; item /= batch->size[axis--])
        for (int side = 0; side < BATCH_SIDES; side++)
            offset[side] += item % batch->size[axis] * batch->step[axis][side];
}

INLINE void copy_each(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int64_t n,
                      const size_t bytes) {
    for (int64_t i = 0; i < n; i++)
        memmove(to + i * to_step, from + i * from_step, bytes);
}

void mla_copy_spaced(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step, int64_t n,
                     int64_t bytes) {
    if (bytes == 4)
        copy_each(to, to_step, from, from_step, n, 4);
    else if (bytes == 8)
        copy_each(to, to_step, from, from_step, n, 8);
    else
        copy_each(to, to_step, from, from_step, n, 16);
}
