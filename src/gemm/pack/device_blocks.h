/* Weights in a block format on a GPU. Of their `blocks`, only the format and the data are set. */
#ifndef MLA_GEMM_PACK_DEVICE_BLOCKS_H
#define MLA_GEMM_PACK_DEVICE_BLOCKS_H

#include "gemm/pack/device.h"
#include "gemm/pack/packed.h"

/* The arguments are those of mulacc_pack_blocks, checked but for where `data` lies. */
mulacc_status mla_device_pack_blocks(const mulacc_context *context, void *stream,
                                     const struct block_format *format, const void *data, int64_t n,
                                     int64_t k, mulacc_packed **result);

struct device_blocks mla_device_blocks(const mulacc_packed *packed);

/* Gives the memory that the back end needs for them, or refuses their format. */
mulacc_status mla_device_blocks_bytes(const mulacc_context *context, const mulacc_packed *packed,
                                      int64_t *bytes);

/* Fills them from a file's bytes, or with `exports` writes those. */
mulacc_status mla_device_copy_blocks(const mulacc_context *context, void *stream,
                                     const mulacc_packed *packed, void *file, bool exports);

#endif
