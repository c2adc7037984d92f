/* What exports share. An export copies weights out of an object, as the codes, scales and zero
 * points that would make it again. */
#ifndef MLA_FORMAT_EXPORT_H
#define MLA_FORMAT_EXPORT_H

#include "format/quantised.h"
#include "runtime/context.h"

/* What an object holds. Only the types, the ranks and the sizes are used. */
struct held_weights {
    mulacc_tensor codes;
    mulacc_tensor grid; /* the shape of the scales, and of the zero points */
    bool has_scales, has_zeros;
};

/* Checks the caller's three outputs against what is held, and against each other. */
mulacc_status mla_check_export(const struct held_weights *held,
                               const mulacc_tensor *const given[PARTS], struct operand out[PARTS]);

/* Copies to checked outputs on a device. Each of `from` broadcasts to its output. */
mulacc_status mla_device_export(const mulacc_context *context, void *stream,
                                const mulacc_tensor from[PARTS], const struct operand out[PARTS]);

#endif
