/* Calls of gemm.h. */
#include "families.h"
#include "format/block_format.h"
#include "sums.h"

static mulacc_packed *pack(struct types types, int64_t k, int64_t n) {
    mulacc_pack_params p = MULACC_PACK_PARAMS_INIT;
    const bool converts = types.out != MULACC_S32 && one_in(2);
    const mulacc_tensor *b =
        factor(converts ? ONE_OF(mulacc_type, any_float(), MULACC_F64) : types.b, types.out,
               SHAPE(k, n), 2, is_integer(types.a) ? -1 : 0);
    const bool quantizes = converts && is_integer(types.b);
    p.type = code(converts ? types.b : 0);
    p.group_size = integer(quantizes && !is_integer(types.a) ? ONE_OF(int, 0, 32, 64, 128) : 0);
    p.table = any_table(quantizes ? types.b : 0);
    const mulacc_pack_params *params = sized(&p, false);
    mulacc_packed **packed = result(sizeof(void *));
    if (!may_copy() || !QUERY(mulacc_pack, context, b, params, options, packed))
        return NULL;
    require(mulacc_packed_bytes(*packed) > 0, "made an object of no bytes");
    perhaps_change_context();
    return *packed;
}

static void unpack(const mulacc_packed *packed, struct shape matrix) {
    const int axis = pick(2);
    const int64_t size = matrix.size[axis], count = one_in(2) ? size : extent();
    const mulacc_tensor *indices =
        count == size ? NULL
                      : operand(CHECKED, ONE_OF(mulacc_type, MULACC_S32, MULACC_S64), SHAPE(count),
                                -size, size - 1);
    const mulacc_tensor *out =
        output(ONE_OF(mulacc_type, any_float(), MULACC_F64), SHAPE(count, matrix.size[!axis]));
    (void)RUN(0, mulacc_unpack, packed, code(axis), indices, out);
}

static void export_weights(const mulacc_packed *packed) {
    mulacc_packed_info *given = sized(&(mulacc_packed_info)MULACC_PACKED_INFO_INIT, true);
    (void)QUERY(mulacc_get_packed_info, packed, given);
    mulacc_packed_info info = MULACC_PACKED_INFO_INIT;
    const bool exists = mulacc_get_packed_info(packed, &info) == MULACC_OK;
    if (!info.format == perturbs()) {
        const uint64_t bytes = info.block_bytes + perturbs();
        void *data = result(bytes);
        (void)RUN(0, mulacc_packed_export_blocks, packed, data, bytes);
        return;
    }
    const int64_t k = exists ? mulacc_packed_tensor(packed)->size[0] : 1,
                  n = exists ? mulacc_packed_tensor(packed)->size[1] : 1;
    const struct shape grid = SHAPE(k && info.group_size ? (k - 1) / info.group_size + 1 : !!k, n);
    const mulacc_tensor *codes = output(info.type ? info.type : MULACC_S8, SHAPE(k, n));
    const mulacc_tensor *scale = info.has_scales != perturbs() ? output(MULACC_F32, grid) : NULL;
    const mulacc_tensor *zero = info.has_zeros != perturbs() ? output(MULACC_S32, grid) : NULL;
    (void)RUN(0, mulacc_packed_export, packed, codes, scale, zero);
}

static void pack_and_export_blocks(void) {
    int formats = 0;
    while (mla_block_formats[formats])
        formats++;
    const struct block_format *format = mla_block_formats[pick(formats)];
    const int64_t rows = pick(70), blocks = pick(3);
    const int64_t n = integer(rows), k = integer(blocks * format->weights);
    const uint64_t bytes = rows * blocks * format->bytes;
    const void *data = result(bytes);
    const char *name = perturbs() ? ONE_OF(const char *, NULL, "q4") : format->name;
    mulacc_packed **packed = result(sizeof(void *));
    if (!may_copy() ||
        !QUERY(mulacc_pack_blocks, context, data, bytes, name, n, k, options, packed))
        return;
    export_weights(*packed);
    mulacc_packed_destroy(*packed);
}

static struct shape with_last_two(struct shape shape, int64_t rows, int64_t columns) {
    shape.size[shape.rank++] = rows;
    shape.size[shape.rank++] = columns;
    return shape;
}

/* A vector with these indices, or sometimes with any from 0 to `most`. */
static const mulacc_tensor *indices_of(const int64_t *values, int64_t count, int64_t most) {
    if (one_in(8))
        return operand(CHECKED, ONE_OF(mulacc_type, MULACC_S32, MULACC_S64), SHAPE(count), 0, most);
    const mulacc_tensor t =
        mulacc_vector(copy_of(values, count * sizeof *values), MULACC_S64, count);
    return copy_of(&t, sizeof t);
}

static void grouped(void) {
    enum { MOST_EXPERTS = 4, MOST_ROWS = 20 };
    const struct types types = any_types(PRODUCT);
    const struct shape sizes = any_shape(2, 2);
    const bool gated = one_in(3), stacks = one_in(2);
    const int64_t count = pick(MOST_EXPERTS + 1), k = sizes.size[0],
                  n = sizes.size[1] * (1 + gated);
    int64_t each[MOST_EXPERTS] = {0}, backwards[MOST_EXPERTS * MOST_ROWS] = {0}, rows = 0;
    for (int64_t e = 0; e < count; e++)
        rows += each[e] = ONE_OF(int, 0, 1, pick(MOST_ROWS));
    for (int64_t i = 0; i < rows; i++)
        backwards[i] = rows - 1 - i;
    const mulacc_tensor *counts = indices_of(each, count, rows);
    mulacc_grouped_params p = MULACC_GROUPED_PARAMS_INIT;
    const int64_t a_rows = one_in(2) ? rows : 1 + pick(MOST_ROWS);
    if (a_rows != rows)
        p.a_rows = operand(CHECKED, MULACC_S32, SHAPE(rows), 0, a_rows - 1);
    p.out_rows = one_in(2) ? indices_of(backwards, rows, rows) : NULL;
    const int64_t out_rows = rows + (p.out_rows ? pick(3) : 0);
    const mulacc_grouped_params *params = sized(&p, false);

    mulacc_packed *packed = !stacks && one_in(2) ? pack(types, k, n) : NULL;
    const int groups = is_integer(types.a) ? -1 : stacks;
    const mulacc_tensor *list[MOST_EXPERTS] = {0};
    if (stacks)
        list[0] = factor(types.b, types.out, SHAPE(count, k, n), 5, groups);
    for (int64_t e = 0; !stacks && e < count; e++)
        list[e] = packed && one_in(2) ? mulacc_packed_tensor(packed)
                                      : factor(types.b, types.out, SHAPE(k, n), 2, groups);
    const int64_t tensors = stacks ? 1 : count;
    const mulacc_tensor *const *experts =
        perturbs() ? NULL : copy_of(list, tensors * sizeof(void *));
    const mulacc_tensor *a = factor(types.a, types.out, SHAPE(a_rows, k), 1, -1);
    const struct ending e = any_product_ending(types.out, SHAPE(out_rows, n / (1 + gated)),
                                               SHAPE(out_rows, n), SHAPE(count, n), gated);
    (void)RUN(elements(e.out) * size_of(a, -1), mulacc_grouped_gemm, a, experts, tensors, counts,
              e.out, params, e.epilogue);
    QUERY(mulacc_packed_destroy_on, packed, NULL);
}

/* Packing and grouped products do not take these. */
static struct types fp8_types(void) {
    const int floats = pick(4); /* which factor is, if either */
    return (struct types){floats == 0 ? any_float() : any_fp8(),
                          floats == 1 ? any_float() : any_fp8(),
                          one_in(4) ? any_byte() : any_float()};
}

void fuzz_gemm(void) {
    start_calls(~0U);
    if (one_in(5)) {
        grouped();
        return;
    }
    if (one_in(16)) {
        pack_and_export_blocks();
        return;
    }
    const bool uses_fp8 = one_in(8);
    const struct types types = uses_fp8 ? fp8_types() : any_types(PRODUCT);
    const struct shape sizes = any_shape(3, 3), batch = any_shape(0, one_in(3) ? 6 : 0);
    const int64_t more = one_in(16) ? ONE_OF(int, 16, 64, 2048) : 0; /* to reach other methods */
    const bool gated = one_in(5);
    const int64_t m = sizes.size[0] + more, n = (sizes.size[1] + more) * (1 + gated),
                  k = sizes.size[2] + more;
    const bool packs = uses_fp8 ? perturbs() : one_in(3);
    mulacc_packed *packed = packs ? pack(types, k, n) : NULL;
    if (packs && one_in(5)) {
        export_weights(packed);
    } else if (packs && one_in(3)) {
        unpack(packed, SHAPE(k, n));
    } else {
        const struct shape left = with_last_two(part_of(batch, 0), m, k);
        const struct shape right = with_last_two(part_of(batch, 0), k, n);
        const mulacc_tensor *a = factor(types.a, types.out, left, ~(1U << (left.rank - 1)),
                                        is_fp8(types.a) ? left.rank - 1 : -1);
        const mulacc_tensor *b = packed
                                     ? mulacc_packed_tensor(packed)
                                     : factor(types.b, types.out, right, ~(1U << (right.rank - 2)),
                                              is_integer(types.a) ? -1 : right.rank - 2);
        const struct shape sums = with_last_two(batch, m, n);
        const struct ending e = any_product_ending(
            types.out, with_last_two(batch, m, n / (1 + gated)), sums, sums, gated);
        QUERY_AND_RUN(elements(e.out) * size_of(a, -1), mulacc_gemm_query, mulacc_gemm, a, b, e.out,
                      e.epilogue);
    }
    mulacc_packed_destroy(packed);
}
