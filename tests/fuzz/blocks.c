/* The calls of gemm.h that take a block format, and products with the weights that they make. */
#include "families.h"
#include "format/block_format.h"
#include "sums.h"

struct weights {
    const struct block_format *format;
    const char *name;
    int64_t n, k;
    uint64_t bytes; /* what the shape takes, or if that is not small, something else */
};

static const struct block_format *any_format(bool fp8) {
    int count = 1;
    while (mla_block_formats[count])
        count++;
    int row = pick(count);
    while (fp8 && mla_block_formats[row]->level_type < LEVEL_E4M3)
        row = (row + 1) % count;
    return mla_block_formats[row];
}

static struct weights any_weights(bool fp8) {
    const struct block_format *format = any_format(fp8 && !perturbs());
    struct weights w = {format, perturbs() ? ONE_OF(const char *, NULL, "", "Q4_0") : format->name,
                        integer(one_in(8) ? 65 : pick(20)), integer(format->weights * pick(4)), 0};
    uint64_t *bytes = result(sizeof *bytes);
    if (QUERY(mulacc_blocks_size, w.name, w.n, w.k, bytes) && *bytes <= MIB)
        w.bytes = *bytes;
    if (perturbs())
        w.bytes = ONE_OF(uint64_t, 0, w.bytes / 2, w.bytes + 1);
    return w;
}

static const mulacc_tensor *any_floats(struct shape shape) {
    return operand(CHECKED, ONE_OF(mulacc_type, any_float(), MULACC_F64), shape, -128, 127);
}

static void encode(struct weights w) {
    const mulacc_tensor *b = any_floats(SHAPE(w.k, w.n));
    void *data = result(w.bytes);
    if (may_copy())
        (void)QUERY(mulacc_encode_blocks, context, b, w.name, data, w.bytes, options);
}

static bool pack_bytes(struct weights w, mulacc_packed **packed) {
    char *bytes = new_block(w.bytes)->bytes;
    for (uint64_t i = 0; i < w.bytes; i++)
        bytes[i] = (char)noise();
    const void *data = perturbs() ? NULL : bytes;
    return may_copy() &&
           QUERY(mulacc_pack_blocks, context, data, w.bytes, w.name, w.n, w.k, options, packed);
}

static bool pack_floats(struct weights w, mulacc_packed **packed) {
    const mulacc_tensor *b = any_floats(SHAPE(w.k, w.n));
    const mulacc_pack_params p = {sizeof p, code(0), integer(0), any_table(0), w.name};
    const mulacc_pack_params *params = sized(&p, false);
    return may_copy() && QUERY(mulacc_pack, context, b, params, options, packed);
}

static bool pack_fp8(struct weights w, mulacc_packed **packed) {
    const mulacc_tensor *codes = input(any_byte(), SHAPE(w.n, w.k));
    const int64_t rows = div_up(w.n, ONE_OF(int, 1, 4, 128)),
                  columns = div_up(w.k, w.format->weights << pick(3));
    const mulacc_tensor *scale =
        input(w.format->scale_type == SCALE_EXPONENT ? MULACC_U8
                                                     : ONE_OF(mulacc_type, any_float(), MULACC_F64),
              SHAPE(rows, columns));
    return may_copy() && QUERY(mulacc_pack_fp8, context, codes, scale, w.name, options, packed);
}

static void use(const mulacc_packed *packed) {
    const mulacc_tensor *b = mulacc_packed_tensor(packed);
    const int64_t k = b->size[0], n = b->size[1], m = ONE_OF(int, 1, 1, pick(8), pick(70));
    perhaps_change_context();
    if (one_in(3)) {
        const int axis = pick(2);
        const mulacc_tensor *out = output(any_float(), axis ? SHAPE(n, k) : SHAPE(k, n));
        (void)RUN(0, mulacc_unpack, packed, axis, NULL, out);
        return;
    }
    const mulacc_tensor *a = input(any_float(), SHAPE(m, k));
    const struct ending e = any_ending(any_float(), SHAPE(m, n), 1);
    QUERY_AND_RUN(elements(e.out) * size_of(a, -1), mulacc_gemm_query, mulacc_gemm, a, b, e.out,
                  e.epilogue);
}

void fuzz_blocks(void) {
    enum { ENCODE, BYTES, FLOATS, FP8, WAYS };
    start_calls(MULACC_REPRODUCIBLE | MULACC_QUANTIZE_A);
    const int way = pick(WAYS);
    const struct weights w = any_weights(way == FP8);
    if (way == ENCODE) {
        encode(w);
        return;
    }
    mulacc_packed **packed = result(sizeof(void *));
    if (!(way == BYTES ? pack_bytes : way == FLOATS ? pack_floats : pack_fp8)(w, packed))
        return;
    use(*packed);
    mulacc_packed_destroy(*packed);
}
