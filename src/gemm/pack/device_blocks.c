/* Describes a block format to a back end, and moves a file's blocks to and from its layout. */
#include "gemm/pack/device_blocks.h"

#include <string.h>

#include "base/error.h"
#include "base/tensor.h"
#include "device/device.h"

struct device_blocks mla_device_blocks(const mulacc_packed *packed) {
    const struct block_format *format = packed->blocks.format;
    struct device_blocks b = {.data = packed->blocks.data,
                              .n = packed->tensor.size[1],
                              .k = packed->tensor.size[0],
                              .format = format->name,
                              .weights = format->weights,
                              .bytes = format->bytes,
                              .code_bits = format->code_bits,
                              .zero = format->zero,
                              .group_weights = format->group_weights,
                              .has_table = format->level_type == LEVEL_TABLE,
                              .has_exponents = format->scale_type == SCALE_EXPONENT,
                              .has_offset = format->has_offset,
                              .has_group_scales = format->group_type != NO_GROUP_SCALES};
    memcpy(b.table, format->table, sizeof b.table);
    return b;
}

/* Toggles `mark` in each of a field's `count` bits that is set in `value`. */
static void toggle(block_bit *field, int count, uint32_t value, int mark) {
    for (int i = 0; i < count; i++)
        field[i] ^= value >> i & 1 ? mark : 0;
}

/* Toggles it in each bit that is set when `block` is taken apart. */
static void toggle_parsed(const struct block_format *format, const uint8_t *block, int mark,
                          struct block_bits *bits) {
    struct block_parts parts = {0};
    format->parse(block, &parts);
    for (int i = 0; i < format->weights; i++)
        toggle(bits->code[i], format->code_bits, parts.codes[i], mark);
    for (int i = 0; i < format->weights / format->group_weights; i++) {
        toggle(bits->group_scale[i], 8, (uint8_t)parts.group_scales[i], mark);
        toggle(bits->group_offset[i], 8, parts.group_offsets[i], mark);
    }
    toggle(bits->scale, 16, parts.scale, mark);
    toggle(bits->offset, 16, parts.offset, mark);
}

/* In GGUF's formats `parse` only moves, repeats and inverts bits, so it can say where they come
 * from. Each probe sets the bits of a block whose numbers have one binary digit. A field's bit has
 * that digit if it then differs from what a block of zeros gives. */
static void trace_bits(const struct block_format *format, struct block_bits *bits) {
    uint8_t block[MAX_BLOCK_WEIGHTS] = {0};
    ASSUME(format->bytes <= MAX_BLOCK_WEIGHTS);
    *bits = (struct block_bits){0};
    toggle_parsed(format, block, BLOCK_BIT_INVERTED | BLOCK_BIT_EXISTS | BLOCK_BIT_INDEX, bits);
    for (int digit = 1; digit <= BLOCK_BIT_EXISTS; digit *= 2) {
        memset(block, 0, sizeof block);
        for (int i = 0; i < 8 * format->bytes; i++)
            block[i / 8] |= !!((BLOCK_BIT_EXISTS | i) & digit) << i % 8;
        toggle_parsed(format, block, digit, bits);
    }
}

mulacc_status mla_device_blocks_bytes(const mulacc_context *context, const mulacc_packed *packed,
                                      int64_t *bytes) {
    if (!has_integer_levels(packed->blocks.format) ||
        packed->blocks.format->scale_type == SCALE_F32)
        return mla_require_cpu(context, packed->blocks.format->name);
    const struct device_block_copy query = {.blocks = mla_device_blocks(packed), .bytes = bytes};
    return mla_device_run(context, BACKEND_BLOCK_COPY, 0, &query, NULL, NULL);
}

mulacc_status mla_device_copy_blocks(const mulacc_context *context, void *stream,
                                     const mulacc_packed *packed, void *file, bool exports) {
    if (!has_elements(&packed->tensor))
        return MULACC_OK;
    TRY(mla_check_on_device(context, "data", file, MULACC_U8));
    struct block_bits bits;
    trace_bits(packed->blocks.format, &bits);
    const struct device_block_copy copy = {mla_device_blocks(packed), &bits, file, exports, NULL};
    return mla_device_run(context, BACKEND_BLOCK_COPY, 0, &copy,
                          &(mulacc_options){.stream = stream}, NULL);
}
