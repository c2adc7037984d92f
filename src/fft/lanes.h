/* A transform in which each lane of a vector holds a different line. */
#ifndef MLA_FFT_LANES_H
#define MLA_FFT_LANES_H

#include "fft/builder.h"

/* These costs are for each complex vector, before weight_of. A transform's is infinite if n has a
 * large prime factor. */
double mla_lane_fft_cost(const struct builder *b, const struct fft_kernel *kernel, int64_t n);
double mla_pass_cost(const struct fft_kernel *kernel, int radix);

/* With `in_columns` it starts with a FIRST_PASS, which takes the scale. */
struct lane_fft mla_plan_lane_fft(struct builder *b, const struct fft_kernel *kernel, int64_t n,
                                  bool in_columns, double scale);

/* Appends such a transform as a step.  */
void mla_add_lane_fft(struct builder *b, int64_t n, int sign, double scale);

static inline void run_pass(const struct fft_kernel *kernel, enum pass_kind kind,
                            const struct pass *pass, char *buffer, const struct walk *walk,
                            char *rows, int64_t width) {
    (pass->roots ? kernel->generic_pass : kernel->pass)[kind](pass, buffer, walk, rows, width);
}

/* Runs the passes from `first` on, for `width` buffers. */
static inline void finish_lane_fft(const struct fft_kernel *kernel, const struct lane_fft *fft,
                                   int first, char *buffer, enum pass_kind last,
                                   const struct walk *walk, char *rows, int64_t width) {
    const struct pass *const final = &fft->pass[fft->count - 1];
    for (int64_t w = 0; fft->pass + first < final && w < width; w++)
        for (const struct pass *pass = fft->pass + first; pass < final; pass++)
            run_pass(kernel, INNER_PASS, pass, buffer + w * walk->buffer_pitch, NULL, NULL, 0);
    run_pass(kernel, last, final, buffer, walk, rows, width);
}

/* Reverses the walk if `sign` is that of an inverse transform. */
static inline struct walk directed(struct walk walk, int64_t n, int sign) {
    if (sign > 0) {
        walk.pitch = -walk.pitch;
        walk.wrap = n * walk.pitch;
    }
    return walk;
}

/* Chooses how to walk n rows of interleaved columns, `pitch` apart, in an array of `total_bytes`.
 */
struct walk mla_column_walk(const struct builder *b, const struct fft_kernel *kernel, int64_t n,
                            ptrdiff_t pitch, int64_t total_bytes);

#endif
