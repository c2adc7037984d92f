/* The test back end's conversions and choice of scales. */
#include "backends/test/runtime.h"

#include "format/device.h"
#include "mulacc/convert.h"

static mulacc_tensor host_part(const struct device_walk *walk, const struct device_part *part) {
    mulacc_tensor t = mla_host_scalar(part->data, part->type);
    for (int axis = 0; axis < walk->rank; axis++)
        mla_add_axis(&t, walk->size[axis], part->stride[axis]);
    return t;
}

static void host_side(struct host_operand *h, const struct device_walk *walk,
                      const struct device_side *side) {
    *h = (struct host_operand){.codes = host_part(walk, &side->codes),
                               .scale = host_part(walk, &side->scale),
                               .zero = host_part(walk, &side->zero)};
    int grouped = 0;
    for (int axis = 0; axis < walk->rank; axis++)
        grouped = side->group_shift[axis] ? axis : grouped;
    mla_attach_quantization(h, grouped, side->group_shift[grouped],
                            side->has_table ? side->table : NULL);
}

/* mulacc_convert has no s32, in which the library keeps some weights' zero points. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the rank */
static void copy_to_s32(const struct device_walk *walk, int rank, char *to, const char *from) {
    if (rank == 0)
        *(int32_t *)to = (int32_t)mla_read_integer(from, walk->from.codes.type);
    for (int64_t i = 0; rank && i < walk->size[rank - 1]; i++)
        copy_to_s32(walk, rank - 1, to + i * walk->to.codes.stride[rank - 1],
                    from + i * walk->from.codes.stride[rank - 1]);
}

static mulacc_status convert(const void *arguments) {
    const struct device_walk *walk = arguments;
    struct host_operand to, from;
    host_side(&to, walk, &walk->to);
    host_side(&from, walk, &walk->from);
    if (to.codes.type != MULACC_S32)
        return mulacc_convert(NULL, &from.codes, &to.codes, NULL);
    if (to.codes.data && from.codes.data)
        copy_to_s32(walk, walk->rank, to.codes.data, from.codes.data);
    return MULACC_OK;
}

static mulacc_status choose_scales(const void *arguments) {
    const struct device_walk *walk = arguments;
    struct host_operand to, from;
    host_side(&to, walk, &walk->to);
    host_side(&from, walk, &walk->from);
    float zero = 0;
    if (!walk->from.codes.data) {
        from.codes = (mulacc_tensor){.data = &zero, .type = MULACC_F32};
        for (int axis = 0; axis < walk->rank; axis++)
            mla_add_axis(&from.codes, walk->size[axis], 0);
    }
    return mulacc_choose_scales(NULL, &from.codes, &to.codes, NULL);
}

mulacc_status mla_test_convert(const struct device_call *call, const void *problem,
                               mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, convert, problem, sizeof(struct device_walk));
}

mulacc_status mla_test_choose_scales(const struct device_call *call, const void *problem,
                                     mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, choose_scales, problem, sizeof(struct device_walk));
}
