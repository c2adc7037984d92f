/* A validated attention call, as a back end takes it. It is C and C++. Strides are in bytes. */
#ifndef MLA_NN_ATTENTION_DEVICE_H
#define MLA_NN_ATTENTION_DEVICE_H

#include "device/operand.h"

/* The keys or the values. Column c is at c * elements.column + (c >> group_shift) * gap, and its
 * scale, if there are any, at (c >> group_shift) * scales.column. A group has 1 column, or a
 * multiple of 32. */
struct device_cache {
    struct device_matrix elements, scales;
    int64_t gap;
    int32_t group_shift;
};

/* A matrix's batch axes are the head and the item, which in a paged cache is the page. The counts
 * and starts have a row for each item, as has the page table. mulacc_attention_params says what
 * each member means. No index has been read. */
struct device_attention {
    struct device_matrix q, mask, out;
    struct device_cache k, v;
    struct device_matrix key_count, query_start, key_start, page_table;
    int64_t batch, heads, group, width, value_width;
    int64_t queries, keys; /* the most that an item can have */
    int64_t pages, page_size, window;
    float scale, soft_cap;
    bool causal, reproducible;
};

#endif
