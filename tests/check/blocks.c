/* Packs random blocks and has a conversion kernel decode them. The reference is the formula in
 * format/block_format.h, worked out for one weight at a time. */
#include "check.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "gemm/pack/blocks.h"

/* Descriptors with the parts and the file sizes of well-known formats. Between them they have every
 * feature that a descriptor offers. Their blocks come already taken apart. */
static const struct block_format samples[] = {
    {"4 bits", 32, 18, NULL, 4, .zero = 8, .group_weights = 32},
    {"4 bits, offset", 32, 20, NULL, 4, .has_offset = true, .group_weights = 32},
    {"5 bits", 32, 22, NULL, 5, .zero = 16, .group_weights = 32},
    {"5 bits, offset", 32, 24, NULL, 5, .has_offset = true, .group_weights = 32},
    {"8 bits", 32, 34, NULL, 8, .group_weights = 32},
    {"2 bits, groups, offsets", 256, 84, NULL, 2, .has_offset = true, .group_weights = 16,
     .group_type = GROUP_NIBBLES},
    {"3 bits, groups", 256, 110, NULL, 3, .zero = 4, .group_weights = 16,
     .group_type = GROUP_BYTES},
    {"4 bits, groups, offsets", 256, 144, NULL, 4, .has_offset = true, .group_weights = 32,
     .group_type = GROUP_BYTES},
    {"5 bits, groups, offsets", 256, 176, NULL, 5, .has_offset = true, .group_weights = 32,
     .group_type = GROUP_BYTES},
    {"6 bits, groups", 256, 210, NULL, 6, .zero = 32, .group_weights = 16,
     .group_type = GROUP_BYTES},
    {"table", 32, 18, NULL, 4, LEVEL_TABLE, .group_weights = 32},
    {"table, groups", 256, 136, NULL, 4, LEVEL_TABLE, .group_weights = 32,
     .group_type = GROUP_BYTES},
    {"table, exponent", 32, 17, NULL, 4, LEVEL_TABLE, .scale_type = SCALE_EXPONENT,
     .group_weights = 32},
    {"e4m3", 128, 132, NULL, 8, LEVEL_E4M3, .scale_type = SCALE_F32, .group_weights = 128},
    {"e5m2", 64, 68, NULL, 8, LEVEL_E5M2, .scale_type = SCALE_F32, .group_weights = 64},
};

static const struct block_format *sample;

/* Takes any bytes as a block of `sample`. */
static void parse_sample(const uint8_t *restrict from, struct block_parts *restrict to) {
    memcpy(to, from, sizeof *to);
    for (int i = 0; i < sample->weights; i++)
        to->codes[i] &= (1 << sample->code_bits) - 1;
    for (int g = 0; g < COUNT(to->group_scales) && sample->group_type == GROUP_NIBBLES; g++) {
        to->group_scales[g] &= 15;
        to->group_offsets[g] &= 15;
    }
}

static float f16_value(uint16_t bits) { return (float)element_of(MULACC_F16)->load(&bits); }

static float level_of(const struct block_format *format, int code) {
    const int exponent = code >> 3 & 15, fraction = code & 7;
    switch (format->level_type) {
    case LEVEL_INTEGER:
        return (int8_t)(code - format->zero);
    case LEVEL_TABLE:
        return format->table[code];
    case LEVEL_E4M3:
        return (code & 128 ? -1.0F : 1.0F) * ((code & 127) == 127 ? NAN
                                              : exponent ? ldexpf(8 + fraction, exponent - 10)
                                                         : ldexpf(fraction, -9));
    case LEVEL_E5M2:
        return f16_value(code << 8);
    }
    return NAN;
}

struct weight {
    float level, scale, offset;
};

static struct weight reference_weight(const struct block_format *format,
                                      const struct block_parts *parts, int i) {
    const int group = i / format->group_weights;
    struct weight w = {level_of(format, parts->codes[i]), 0, 0};
    w.scale = format->scale_type == SCALE_F16   ? f16_value(parts->scale)
              : format->scale_type == SCALE_F32 ? (float)element_of(MULACC_F32)->load(&parts->scale)
                                                : ldexpf(1, (int)(parts->scale & 255) - 128);
    if (format->has_offset)
        w.offset = f16_value(parts->offset);
    if (format->group_type != NO_GROUP_SCALES)
        w.scale *= parts->group_scales[group];
    if (format->group_type != NO_GROUP_SCALES && format->has_offset)
        w.offset *= parts->group_offsets[group];
    return w;
}

static void *exact_memory(size_t bytes, check_options options) {
    return guarded_memory(bytes + (options.guard_pages ? 0 : CACHE_LINE), options.guard_pages);
}

/* What both functions of a kernel made of some steps of a micro-panel. */
struct decoded {
    float *values, *scales, *offsets;
    int8_t *levels;
};

static const char *weight_fault(const struct block_format *format, struct weight w,
                                const struct decoded *got, int64_t step, int nr, int j) {
    const int64_t group = step / format->group_weights * nr + j;
    const float scaled = w.scale * w.level;
    if (!is_same_number(got->values[step * nr + j],
                        format->has_offset ? scaled + w.offset : scaled))
        return "a wrong value";
    if (!is_same_number(got->scales[group], w.scale) ||
        (got->offsets && !is_same_number(got->offsets[group], w.offset)))
        return "a wrong scale or offset";
    const int level = (int)got->levels[(step / 4 * nr + j) * 4 + step % 4];
    const bool has_levels =
        format->level_type == LEVEL_INTEGER || format->level_type == LEVEL_TABLE;
    return has_levels && (float)level != w.level ? "a wrong level" : NULL;
}

/* Decodes random steps of the second of two micro-panels, which has `columns` columns. */
static const char *decoding_fault(const struct conversion_kernel *kernel,
                                  const struct block_format *format, int nr, int columns,
                                  check_options options) {
    const int64_t blocks = random_between(1, 600 / format->weights), k = blocks * format->weights;
    uint8_t *file = exact_memory(columns * blocks * format->bytes, options);
    for (int64_t i = 0; i < columns * blocks * format->bytes; i++)
        file[i] = random_between(0, 7) ? random_between(0, 255) : ONE_OF(0, 1, 0x7c, 0x80, 0xff);
    struct block_matrix matrix = mla_block_matrix(format, k, nr);
    matrix.data = exact_memory(2 * matrix.micropanel_bytes, options);
    mla_pack_block_micropanel(&matrix, 1, file, columns);

    const int64_t unit = max64(SLICE_STEPS, format->group_weights);
    const int64_t l = unit * random_between(0, k / unit - 1);
    const int64_t steps = SLICE_STEPS * random_between(1, (k - l) / SLICE_STEPS);
    const size_t entries = div_up(steps, format->group_weights) * nr * sizeof(float);
    const struct decoded got = {exact_memory(steps * nr * sizeof(float), options),
                                exact_memory(entries, options),
                                format->has_offset ? exact_memory(entries, options) : NULL,
                                exact_memory(steps * nr, options)};
    kernel->decode_values(&matrix, 1, l, steps, got.values);
    kernel->decode_levels(&matrix, 1, l, steps, (char *)got.levels, got.scales, got.offsets);

    for (int j = 0; j < nr; j++) {
        struct block_parts parts = {0};
        for (int64_t step = l; step < l + steps; step++) {
            const int i = (int)(step % format->weights);
            if (j < columns && (i == 0 || step == l))
                format->parse(file + (j * blocks + step / format->weights) * format->bytes, &parts);
            if (parts.codes[i] >> format->code_bits)
                return "a code with too many bits";
            const char *fault =
                weight_fault(format, reference_weight(format, &parts, i), &got, step - l, nr, j);
            if (fault)
                return fault;
        }
    }
    return NULL;
}

/* Returns blocks whose weights are finite and at most 1. Those are slow to find by chance, so most
 * are copies of the first few. */
static const uint8_t *moderate_blocks(const struct block_format *format, int64_t count) {
    uint8_t *file = operand_memory(count * format->bytes);
    const int64_t distinct = min64(count, 16);
    for (uint8_t *block = file; block < file + distinct * format->bytes;) {
        for (int i = 0; i < format->bytes; i++)
            block[i] = random_between(0, 255);
        struct block_parts parts;
        format->parse(block, &parts);
        bool moderate = true;
        for (int i = 0; i < format->weights && moderate; i++) {
            const struct weight w = reference_weight(format, &parts, i);
            moderate = fabsf(w.scale * w.level) + fabsf(w.offset) <= 1;
        }
        block += moderate ? format->bytes : 0;
    }
    for (int64_t i = distinct; i < count; i++)
        memcpy(file + i * format->bytes, file + random_between(0, distinct - 1) * format->bytes,
               format->bytes);
    return file;
}

/* Multiplies by packed blocks on the kernel's ISA, with random types, layouts and epilogues. The
 * reference takes the values that mulacc_unpack gives. */
static bool passes_product(const struct conversion_kernel *kernel,
                           const struct block_format *format) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features = kernel->features;
    const sizes size = {random_between(1, ONE_OF(4, 24)), random_between(1, 70),
                        format->weights * random_between(1, 700 / format->weights)};
    product p =
        mixed_product(INTEGER_B, size, ONE_OF(0, 0, 2),
                      (layout[3]){random_input_layout(), ROW_MAJOR, random_output_layout()});
    p.context = &context;
    p.b = operand(MULACC_F32, SHAPE(size.k, size.n), ROW_MAJOR, UNSET);
    p.options.flags = is_scaled_s8(format) ? 0 : ONE_OF(0, MULACC_QUANTIZE_A); /* It is ignored. */
    const int64_t count = size.n * size.k / format->weights;
    mulacc_packed *packed = NULL;
    const bool made = mla_pack_blocks(&context, format, moderate_blocks(format, count), size.n,
                                      size.k, &packed) == MULACC_OK &&
                      mulacc_unpack(&context, packed, 0, NULL, &p.b, NULL) == MULACC_OK;
    p.packed = packed;
    const char *fault = made ? product_fault(&p, product_run) : mulacc_error_message();
    if (fault)
        printf("\n%s: %s\n%s\n", format->name, fault, product_text(&p));
    mulacc_packed_destroy(packed);
    operands_release();
    return !fault;
}

/* Returns the number of cases, or 0 after a fault. A block takes `file_bytes` in a file. */
static int check_format(const struct conversion_kernel *kernel, const struct block_format *format,
                        int file_bytes, check_options options) {
    const int cases = options.quick ? 2 : 16;
    for (int i = 0; i < cases; i++) {
        const int nr = kernel->features ? ONE_OF(16, 32, MAX_BLOCK_NR) : ONE_OF(8, 16);
        const int columns = i % 2 ? nr : (int)random_between(1, nr - 1);
        const char *fault = decoding_fault(kernel, format, nr, columns, options);
        if (mla_block_matrix(format, format->weights, nr).block_row_bytes > 1.05 * file_bytes * nr)
            fault = "over 5% more memory than in a file";
        operands_release();
        if (fault) {
            printf("\n%s: %s, in %d of %d columns\n", format->name, fault, columns, nr);
            return 0;
        }
        if (i % 2 && !passes_product(kernel, format))
            return 0;
    }
    return cases + cases / 2;
}

int check_block_decoding(const struct conversion_kernel *kernel, check_options options) {
    random_restart();
    int total = 0;
    for (int i = 0; i < COUNT(samples); i++) {
        struct block_format format = *(sample = &samples[i]);
        format.bytes = sizeof(struct block_parts);
        format.parse = parse_sample;
        for (int entry = 0; entry < COUNT(format.table); entry++)
            format.table[entry] = (int8_t)random_between(-128, 127);
        const int cases = check_format(kernel, &format, sample->bytes, options);
        if (!cases)
            return 0;
        total += cases;
    }
    for (const struct block_format *const *format = mla_block_formats; *format; format++) {
        const int cases = check_format(kernel, *format, (*format)->bytes, options);
        if (!cases)
            return 0;
        total += cases;
    }
    return total;
}
