/* Has an encoder quantise random weights, in random types and layouts. The result must be near
 * them, and have the bits that the portable encoder gives from a dense copy. */
#include "check.h"

#include <stdio.h>

#include "format/encoder.h"
#include "runtime/context.h"

static mulacc_tensor round_trip(uint32_t features, const mulacc_tensor *b,
                                const mulacc_pack_params *params) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features = features;
    const mulacc_tensor out = operand(MULACC_F32, SHAPE(b->size[1], b->size[0]), ROW_MAJOR, UNSET);
    mulacc_packed *packed = NULL;
    if (mulacc_pack(&context, b, params, NULL, &packed) != MULACC_OK ||
        mulacc_unpack(&context, packed, 1, NULL, &out, NULL) != MULACC_OK)
        printf("\n%s", mulacc_error_message());
    mulacc_packed_destroy(packed);
    return transposed(out);
}

/* The weights are uniform, so each bit of a code halves the error. */
static bool passes(const struct encoder *encoder, const mulacc_pack_params *params, int64_t k,
                   int bits, check_options options) {
    const layout guards = GUARD_BEFORE | GUARD_AFTER;
    const mulacc_tensor b =
        operand(ONE_OF(MULACC_F32, MULACC_F32, MULACC_F64, MULACC_BF16, MULACC_F16),
                SHAPE(k, random_between(1, options.quick ? 6 : 35)),
                random_output_layout() & (options.guard_pages ? ~0U : ~guards), REALS);
    const mulacc_tensor dense = operand_copy(&b, ROW_MAJOR);
    const mulacc_tensor got = round_trip(encoder->features, &b, params);
    const mulacc_tensor portable = round_trip(0, &dense, params);
    const double *x = values_of(&b), *y = values_of(&got);
    double squares = 0;
    for (int64_t i = 0; i < k * b.size[1]; i++)
        squares += (x[i] - y[i]) * (x[i] - y[i]);
    const char *fault = !(sqrt(squares / (double)(k * b.size[1])) < ldexp(1, -bits))
                            ? "too large an error"
                        : !same_bits(&got, &portable) ? "other bits than the portable encoder's"
                                                      : NULL;
    if (fault)
        printf("\n%s: %s, for %lld by %lld weights\n",
               params->format ? params->format : type_name(params->type), fault, (long long)k,
               (long long)b.size[1]);
    operands_release();
    return !fault;
}

int check_encoder(const struct encoder *encoder, check_options options) {
    static const float table[] = {7, -8, 5, -6, 3, -4, 1, -2, 0, -1, 2, -3, 4, -5, 6, -7};
    random_restart();
    int cases = 0;
    for (int round = 0; round < (options.quick ? 1 : 3); round++) {
        for (const struct block_format *const *row = mla_block_formats; *row; row++, cases++) {
            const struct block_format *format = *row;
            const mulacc_pack_params params = {sizeof params, .format = format->name};
            const int bits = format->level_type == LEVEL_INTEGER ? format->code_bits : 3;
            if (!passes(encoder, &params, format->weights * random_between(1, 2), bits, options))
                return 0;
        }
        for (int i = 0; i < 6; i++, cases++) {
            const mulacc_pack_params params = {sizeof params, i % 3 ? MULACC_U4 : MULACC_S4,
                                               i < 3 ? ONE_OF(32, 64, 128) : 0,
                                               i % 3 == 2 ? table : NULL, NULL};
            if (!passes(encoder, &params, random_between(20, 300), 4, options))
                return 0;
        }
    }
    return cases;
}
