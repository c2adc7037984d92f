/* Packing weights in a block format, for callers that have a descriptor instead of a name. */
#ifndef MLA_GEMM_PACK_BLOCKS_H
#define MLA_GEMM_PACK_BLOCKS_H

#include "gemm/pack/packed.h"

/* Packs n rows of k weights on the CPU. The arguments are those of mulacc_pack_blocks, checked. */
mulacc_status mla_pack_blocks(const mulacc_context *context, const struct block_format *format,
                              const void *data, int64_t n, int64_t k, mulacc_packed **result);

#endif
