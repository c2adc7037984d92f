/* Hashes seeded results that are promised to have the same bits on every CPU. */
#include "check.h"
#include "runtime/context.h"
#include "support/convolution.h"
#include "support/network.h"

#include <stdio.h>
#include <stdlib.h>

/* FNV-1a */
static uint64_t mix(uint64_t hash, const mulacc_tensor *tensor) {
    const unsigned char *bytes = (const unsigned char *)values_of(tensor);
    for (size_t i = 0; i < shape_count(shape_of(tensor)) * sizeof(double); i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash;
}

/* Each block format, with few rows and with many, and with A as it is and quantised. */
static uint64_t mix_block_products(uint64_t hash) {
    for (const struct block_format *const *format = mla_block_formats; *format; format++)
        for (int i = 0; i < 3; i++) {
            const sizes size = {i == 1 ? 3 : 19, 9, 768};
            product p = new_product(MULACC_F32, size, (layout[3]){ROW_MAJOR}, REALS);
            p.options.flags = MULACC_REPRODUCIBLE | (i ? MULACC_QUANTIZE_A : 0);
            mulacc_packed *packed = NULL;
            if (mla_resolve_context(&p.context) != MULACC_OK ||
                !pack_random_blocks(*format, &p, &packed) || product_run(&p) != MULACC_OK) {
                fprintf(stderr, "%s\n", mulacc_error_message());
                exit(EXIT_FAILURE);
            }
            hash = mix(hash, &p.out);
            mulacc_packed_destroy(packed);
            operands_release();
        }
    return hash;
}

uint64_t digest(void) {
    uint64_t hash = 0xcbf29ce484222325;
    random_restart();
    for (int i = 0; i < 270; i++) {
        sizes size = random_sizes(40);
        size.k += i % 11 ? 0 : 1100;
        product p;
        if (i < 120) {
            p = strided_product(random_float_type(), size, REALS);
            add_random_epilogue(&p, true);
        } else {
            p = mixed_product(i / 2 % MIXTURES, size, 0, (layout[3]){i % 2, i / 10 % 2, 0});
        }
        p.options.flags |= MULACC_REPRODUCIBLE;
        if (product_run(&p) != MULACC_OK) {
            fprintf(stderr, "%s\n", mulacc_error_message());
            exit(EXIT_FAILURE);
        }
        hash = mix(hash, &p.out);
        operands_release();
    }
    for (int i = 0; i < 120; i++) {
        const conv_family family = i % FAMILIES;
        const conv_types types = i / FAMILIES % (CONV_TYPES - (family == FILTER_GRADIENT));
        convolution c = random_convolution(
            family == ONLY_GROUPED || family == ONLY_FFT ? ANY_SHAPE : family, types, 0);
        c.p.options.flags |= MULACC_REPRODUCIBLE;
        if (convolution_run(&c.p) != MULACC_OK) {
            fprintf(stderr, "%s\n", mulacc_error_message());
            exit(EXIT_FAILURE);
        }
        hash = mix(hash, &c.p.out);
        operands_release();
    }
    for (int i = 0; i < 12 * NETWORK_TRIALS; i++) {
        trial t = {.options = {sizeof t.options, MULACC_REPRODUCIBLE, NULL, NULL, 0}};
        const char *fault = network_fault(i % NETWORK_TRIALS, &t);
        if (fault) {
            fprintf(stderr, "%s\n", fault);
            exit(EXIT_FAILURE);
        }
        hash = mix(hash, &t.out);
        operands_release();
    }
    return mix_block_products(hash);
}
