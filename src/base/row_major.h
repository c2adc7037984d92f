/* Recognises the layout that most tensors have, for which small calls take a shorter way. */
#ifndef MLA_BASE_ROW_MAJOR_H
#define MLA_BASE_ROW_MAJOR_H

#include "base/base.h"
#include "mulacc/tensor.h"

/* Returns the number of elements if they follow each other in row-major order, and else 0. Only the
 * rank need have been checked. */
INLINE int64_t row_major_elements(const mulacc_tensor *t) {
    int64_t count = 1;
    for (int axis = t->rank - 1; axis >= 0; axis--) {
        const int64_t size = t->size[axis];
        if (size < 1 || (t->stride[axis] != count && size > 1) ||
            __builtin_mul_overflow(count, size, &count))
            return 0;
    }
    return count;
}

#endif
