/* Checks attention's keys and values, which may be floats or s8 codes with scales. */
#ifndef MLA_NN_ATTENTION_CACHE_H
#define MLA_NN_ATTENTION_CACHE_H

#include "format/quantised.h"
#include "nn/attention/problem.h"

/* The last four axes of a tensor, which may be NULL. */
struct heads mla_attention_heads(const mulacc_tensor *t);

/* Checks all that can be said of k or v alone, and reads no element. The first three sizes are then
 * those of a tensor [batch, heads, length, width]. `scales` has no tensor if there are none. */
mulacc_status mla_attention_check_cache(const char *const names[NAMES], const mulacc_tensor *t,
                                        bool is_f64, struct operand *elements,
                                        struct operand *scales, struct cache *cache);

#endif
