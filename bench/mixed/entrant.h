/* One library's way of running a low-precision product on weights that it has packed. */
#ifndef BENCH_MIXED_ENTRANT_H
#define BENCH_MIXED_ENTRANT_H

#include "harness/peers.h"

#include <mulacc/mulacc.h>

/* `a` and `b` are dense, by rows or by columns, and `out` by rows. */
typedef struct mixed_product {
    mulacc_tensor a, b, out;
    int copies; /* of the packed weights, which calls take in turn */
} mixed_product;

/* Each returns false if the peer is another library, or has only reference code for these types. */
bool enter_onednn(const peer *rival, const mixed_product *product, entrant *result);
bool enter_mkl(const peer *rival, const mixed_product *product, entrant *result);

#endif
