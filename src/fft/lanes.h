/* A transform in which each lane of a vector holds a different line. */
#ifndef MLA_FFT_LANES_H
#define MLA_FFT_LANES_H

#include "fft/builder.h"

/* For each complex vector, before weight_of. The first is infinite if n has a large prime factor. */
double mla_lane_fft_cost(const struct builder *b, const struct fft_kernel *kernel, int64_t n);
double mla_pass_cost(const struct fft_kernel *kernel, int radix);

/* With `in_columns` it has at least two passes. */
struct lane_fft mla_plan_lane_fft(struct builder *b, const struct fft_kernel *kernel, int64_t n,
                                  bool in_columns);

/* Appends it as a step. */
void mla_add_lane_fft(struct builder *b, int64_t n, int sign, double scale);

static inline void run_pass(const struct fft_kernel *kernel, enum pass_kind kind,
                            const struct pass *pass, char *buffer, const struct rows *rows) {
    (pass->roots ? kernel->odd_pass : kernel->pass)[kind](pass, buffer, rows);
}

/* Runs the passes from `first` on, for each of the buffers that `out` is wide. */
static inline void finish_lane_fft(const struct fft_kernel *kernel, const struct lane_fft *fft,
                                   int first, char *buffer, enum pass_kind last,
                                   const struct rows *out) {
    for (int64_t w = 0; w < out->width; w++)
        for (int i = first; i < fft->count - 1; i++)
            run_pass(kernel, INNER_PASS, &fft->pass[i], buffer + w * out->buffer_pitch, NULL);
    run_pass(kernel, last, &fft->pass[fft->count - 1], buffer, out);
}

/* How to walk n rows of interleaved columns, `pitch` apart, in an array of `total_bytes`. Sets all but
 * the data and the factors. */
struct rows mla_column_walk(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                            ptrdiff_t pitch, int64_t total_bytes);

#endif
