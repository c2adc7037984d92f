/* A tensor together with its scales, zero points and table, and the checks that make one. */
#ifndef MLA_FORMAT_QUANTISED_H
#define MLA_FORMAT_QUANTISED_H

#include "base/tensor.h"
#include "format/kernel.h"

enum part { CODES, SCALE, ZERO, PARTS };

/* A tensor that has passed mla_check_quantised. An absent part's tensor is NULL, so a float tensor
 * has only CODES, which are then its elements. */
struct quantised {
    struct operand part[PARTS];
    int group_from_end; /* the axis with groups, counted back from the last; -1 for none */
    int group_shift;    /* the logarithm of their size */
    const float *table;
};

/* For messages: the names of a tensor's parts, and then of its quantization. */
enum { NAMES = PARTS + 1 };
#define PART_NAMES(name)                                                                           \
    { name, name ".quantization.scale", name ".quantization.zero", name ".quantization" }

/* Checks the rest of a tensor whose CODES have been checked. It reads no element but the table's.
 */
mulacc_status mla_check_quantization(const char *const names[NAMES], struct quantised *quantised);

/* Checks the codes, and then the quantization. */
mulacc_status mla_check_quantised(const char *const names[NAMES], const mulacc_tensor *tensor,
                                  struct quantised *quantised);

/* Checks the two members that a quantization shares with the options for packing. `name` is the
 * struct's, and `type` that of the codes. */
mulacc_status mla_check_group_and_table(const char *name, int64_t group_size, const float *table,
                                        mulacc_type type);

/* Checks that the output shares no memory with the scales and zero points of `in`. */
mulacc_status mla_check_parts_disjoint(const struct operand *out, const struct quantised *in);

/* Checks the values of the scales and zero points, which must be in the host's memory. */
mulacc_status mla_check_values(const mulacc_context *context, const struct quantised *quantised);

#endif
