/* What the test back end's products share: the CPU's form of their operands, for a running job. */
#ifndef MLA_BACKENDS_TEST_GEMM_H
#define MLA_BACKENDS_TEST_GEMM_H

#include "backends/test/runtime.h"
#include "gemm/device.h"

/* `batch` and `q` may be NULL. The groups are along the rows, or else the columns. */
const mulacc_tensor *mla_host_operand(struct host_operand *h, const struct device_operand *o,
                                      const int64_t *batch, int64_t rows, int64_t columns,
                                      const struct device_quantization *q, bool along_rows);

/* Its members point at each other, so it is never copied. */
struct host_epilogue {
    struct host_operand out, c, bias, addend;
    mulacc_epilogue epilogue;
    mulacc_options options;
};

void mla_host_epilogue(struct host_epilogue *h, const struct device_product *p,
                       const int64_t *batch, int64_t bias_rows);

#endif
