/* A validated transform, without its data. */
#ifndef MLA_FFT_PROBLEM_H
#define MLA_FFT_PROBLEM_H

#include "base/base.h"
#include "mulacc/fft.h"

struct fft_problem {
    mulacc_tensor in, out; /* their data is NULL */
    mulacc_fft_params params;
    int halved; /* the axis whose length changes, or -1 */
    bool empty;
    bool in_place_fits; /* the layouts allow `in` and `out` to be the same */

    /* With two or more transformed axes: read everything before writing, so any overlap is allowed.
     */
    bool staged;
    struct range in_span, out_span; /* in bytes, from the data pointers */
};

mulacc_status mla_fft_validate(const mulacc_tensor *in, const mulacc_tensor *out,
                               const mulacc_fft_params *params, struct fft_problem *problem);

/* mla_read_options, for operators that are not reproducible. */
mulacc_status mla_fft_read_options(const mulacc_context *context, const mulacc_options *given,
                                   mulacc_options *options);

/* Checks the pointers of a run. */
mulacc_status mla_fft_check_data(const struct fft_problem *problem, const void *in, void *out);

#endif
