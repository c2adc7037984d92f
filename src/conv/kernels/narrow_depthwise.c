/* The kernel for depthwise convolution that reads and writes bf16 or bytes where they lie. A dot
 * kernel for bf16 has a copy, which rounds with its own instruction. */
#include "conv/kernels/depthwise_tiles.h"

static __attribute__((noinline)) void bf16_by_any(const struct depthwise_args *r) {
    row_sliding(MULACC_BF16, 0, r);
}
static __attribute__((noinline)) void bf16_by_1(const struct depthwise_args *r) {
    row_sliding(MULACC_BF16, 1, r);
}
static __attribute__((noinline)) void bf16_by_2(const struct depthwise_args *r) {
    row_sliding(MULACC_BF16, 2, r);
}
#ifndef DOT_BF16
static __attribute__((noinline)) void bytes_by_any(const struct depthwise_args *r) {
    row_sliding(MULACC_U8, 0, r);
}
static __attribute__((noinline)) void bytes_by_1(const struct depthwise_args *r) {
    row_sliding(MULACC_U8, 1, r);
}
static __attribute__((noinline)) void bytes_by_2(const struct depthwise_args *r) {
    row_sliding(MULACC_U8, 2, r);
}
#endif

void PER_VARIANT(conv_narrow_depthwise)(const struct depthwise_args *r) {
    static void (*const by_slide[][3])(const struct depthwise_args *) = {
        {bf16_by_any, bf16_by_1, bf16_by_2},
#ifndef DOT_BF16
        {bytes_by_any, bytes_by_1, bytes_by_2},
#endif
    };
    ASSUME((int)is_byte(r->type) < COUNT(by_slide));
    ASSUME(r->cg == 1 && r->kg == 1 && (FREE_MASKS || r->groups % LANES == 0));
    by_slide[is_byte(r->type)][slide_of(r)](r);
}
