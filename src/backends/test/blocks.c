/* The test back end's block formats. It keeps a file's bytes as they are, but moves them by the
 * bits that the library names, so a bit that is not named is lost. */
#include "backends/test/runtime.h"

#include <stdlib.h>
#include <string.h>

#include "gemm/pack/device.h"
#include "mulacc/gemm.h"

struct copying {
    char *to;
    const char *from;
    int64_t bytes;
    int block_bytes;
    uint8_t named[256];
};

static int64_t bytes_of(const struct device_blocks *b) {
    return b->n * b->k / b->weights * b->bytes;
}

static mulacc_status copy(const void *arguments) {
    const struct copying *c = arguments;
    uint8_t *to = mla_on_host(c->to);
    const uint8_t *from = mla_on_host(c->from);
    for (int64_t i = 0; i < c->bytes && to && from; i++)
        to[i] = from[i] & c->named[i % c->block_bytes];
    return MULACC_OK;
}

mulacc_status mla_test_block_copy(const struct device_call *call, const void *problem,
                                  mulacc_choice *choice) {
    (void)choice;
    const struct device_block_copy *p = problem;
    if (!call->runs) {
        *p->bytes = bytes_of(&p->blocks);
        return MULACC_OK;
    }
    struct copying c = {p->exports ? p->file : p->blocks.data,
                        p->exports ? p->blocks.data : p->file,
                        bytes_of(&p->blocks),
                        p->blocks.bytes,
                        {0}};
    block_bit all[sizeof *p->bits / sizeof(block_bit)];
    memcpy(all, p->bits, sizeof all);
    for (size_t i = 0; i < COUNT(all); i++)
        if (all[i])
            c.named[(all[i] & BLOCK_BIT_INDEX) / 8] |= 1 << all[i] % 8;
    return mla_enqueue(call, copy, &c, sizeof c);
}

static mulacc_status pack_on_host(const struct device_blocks *b, mulacc_packed **packed) {
    return mulacc_pack_blocks(NULL, mla_on_host(b->data), bytes_of(b), b->format, b->n, b->k, NULL,
                              packed);
}

static mulacc_status multiply(const void *arguments) {
    const struct device_block_product *p = arguments;
    mulacc_packed *b = NULL;
    TRY(pack_on_host(&p->b, &b));
    const mulacc_status status = mla_multiply_on_host(&p->product, mulacc_packed_tensor(b));
    mulacc_packed_destroy(b);
    return status;
}

mulacc_status mla_test_block_gemm(const struct device_call *call, const void *problem,
                                  mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, multiply, problem, sizeof(struct device_block_product));
}

static mulacc_status unpack(const void *arguments) {
    const struct device_block_rows *p = arguments;
    const struct device_rows *r = &p->rows;
    mulacc_packed *from = NULL;
    TRY(pack_on_host(&p->from, &from));
    char *values = malloc(max64(r->limit * r->columns * type_bytes(r->out.type), 1));
    const mulacc_tensor whole = mulacc_matrix(values, r->out.type, r->limit, r->columns);
    mulacc_status status = mulacc_unpack(NULL, from, r->groups_in_rows, NULL, &whole, NULL);
    if (!status)
        status = mla_pick_rows(r, values);
    free(values);
    mulacc_packed_destroy(from);
    return status;
}

mulacc_status mla_test_block_unpack(const struct device_call *call, const void *problem,
                                    mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, unpack, problem, sizeof(struct device_block_rows));
}
