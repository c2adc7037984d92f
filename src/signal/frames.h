/* A validated short-time transform, either way. */
#ifndef MLA_SIGNAL_FRAMES_H
#define MLA_SIGNAL_FRAMES_H

#include "signal/support.h"

struct frames {
    const struct signal_kernel *kernel;
    mulacc_stft_params params; /* with no default left */
    bool inverse;
    int64_t bytes; /* of a sample */
    int64_t samples, window_length, count;
    char *x, *spectra;
    ptrdiff_t x_step, frame_step;
    struct batch batch; /* of x and of the spectra */

    /* Frames are transformed `group` at a time, from or to dense rows. The second plan is for the
     * rest. */
    int64_t group;
    mulacc_fft_plan *plan[2];
    const char *window;  /* dense, with an entry for each real of a frame */
    double least_weight; /* that the inverse divides by */
};

/* Frames to transform at once, so that their rows stay in L1. */
static inline int64_t group_for(int64_t frame_bytes, int64_t count) {
    ASSUME(frame_bytes > 0);
    return max64(1, min64(count, max64(16 * KIB / frame_bytes, frame_bytes <= 2 * KIB ? 16 : 1)));
}

struct scratch mla_frames_scratch(const struct frames *f, int threads);
void mla_run_frames(const struct frames *f, const struct scratch *scratch);

#endif
