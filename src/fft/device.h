/* Validated transforms and convolutions of signals as a back end takes them, and their
 * decomposition into passes over the device's memory. It is C and C++.
 *
 * No output is empty, and no tensor has a quantization. */
#ifndef MLA_FFT_DEVICE_H
#define MLA_FFT_DEVICE_H

#include "device/backend.h"
#include "mulacc/fft.h"
#include "mulacc/signal.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In a query the two `data` only tell, by being equal, that the transform is in place.
 *
 * If `window` is a vector, it is a short-time transform, and of `params` and `halved` nothing
 * counts. Then `in` and `out` are the signal and its frames, or for the inverse the reverse, and
 * `in` may be empty. */
struct device_fft {
    mulacc_tensor in, out;
    mulacc_fft_params params;
    int32_t halved; /* the axis whose length changes, or -1 */
    mulacc_tensor window;
    mulacc_stft_params framing; /* with no default left */
};

/* `out` is the part of the full convolution that begins at `start`. Along the axes that are not in
 * `convolved`, which has a bit for each, `a` and `b` broadcast. */
struct device_signal {
    mulacc_tensor a, b, out;
    uint32_t convolved;
    int64_t start[MULACC_MAX_RANK];
    bool conjugates_b;
    bool is_guarded; /* whether outliers must harm only the outputs that depend on them */
};

/* ---- Global passes ----
 *
 * A global pass reads the device's memory once, transforms a batch of lines that each fit on chip,
 * and writes once. A back end that has this one kernel gets every length and rank, real transforms
 * and convolutions from the files in passes/. Strides are in bytes. */

/* An operand is the line itself, or one of the two sides of a `pass_signal`. */
enum pass_form { AS_LINE, AS_SAMPLES, AS_BINS };

/* The input or the output of a pass. Element j of a line has the index first + j step, plus what
 * the line's place in the batch adds. It lies at data + index * stride if 0 <= index < count.
 * Otherwise it reads as zero, and is not written.
 *
 * Reading multiplies by multiplier[index] and then conjugates. Writing conjugates and then
 * multiplies. */
struct pass_operand {
    char *data;
    int64_t stride;
    int count;
    enum pass_form form;
    bool is_real, conjugates;
    /* An element is two reals half a stride apart, and has only their alignment. */
    bool is_paired;
    /* If it is not 0, the input is the first half of a Hermitian sequence of this length. If
     * `count` leaves the second half out, element 0 is halved. */
    int mirror;
    const char *multiplier; /* NULL for none */
    int64_t multiplier_stride;
    int first, step;
};

/* An axis of a pass's batch, and what one step along it adds: to the addresses of the input, of
 * the output, and of the input's multiplier or the spectrum; to the two indices; and to the line's
 * twiddle index. */
struct pass_axis {
    int64_t size, in, out, multiplier;
    int in_index, out_index, twiddle;
};

/* A tensor's other axes, one for a convolution along none, and two for a split transform. */
enum { MOST_PASS_AXES = MULACC_MAX_RANK + 2 };

struct pass_batch {
    int rank;
    struct pass_axis axis[MOST_PASS_AXES];
};

/* How a line stands for a signal, which has samples at one end of a pass and bins at the other.
 * Either end may be the line itself.
 *
 * If the signal is real and its length is even, the line is half as long, and each of its elements
 * holds two places of the signal. Otherwise each holds one. Only a real signal has bins, of which
 * number k is its Fourier transform at k, up to length / 2. Bins that are read make a line whose
 * forward transform is their inverse one.
 *
 * Samples and bins have neither a multiplier nor a mirror. Only complex bins are conjugated, and
 * they are all in range. */
struct pass_signal {
    int length;

    /* Element t of the samples has the place t. With `shuffles` the even ones come first, and then
     * the odd ones backwards. With `alternates` the odd ones are negated. */
    bool shuffles, alternates;

    /* These apply only to samples that are read. Those from `used` on are zeros, the others are
     * multiplied by the reals of the window if there is one, and the indices 0 and count - 1 by
     * `end_weight`. The `pad` indices beyond each end are filled as `pad_mode` says. */
    int used, pad;
    mulacc_stft_pad_mode pad_mode;
    const char *window;
    int64_t window_stride;
    double end_weight;

    /* If the bins are real, element k is the real part of bin k, and element length - k the
     * imaginary part of each bin that has one. With `keeps_odd`, element 2 j + 1 is written as
     * element j, and the even ones are not.
     *
     * A bin is multiplied on its way by the complex `factor`, and the two that have no imaginary
     * part by their weights. With `rotates`, a bin is multiplied by exp(-pi i k / 2 length) and
     * conjugated before it is written, and that is undone after it is read. */
    bool rotates, keeps_odd;
    double factor[2], first_weight, middle_weight;
};

/* Forward transforms of the length n, which has no prime factor over 13 but as
 * `largest_prime_sum` allows. */
struct global_pass {
    struct pass_operand in, out;
    struct pass_batch batch;
    int n;
    bool is_double;
    double scale; /* of the results */

    /* If it is not 0, output k of a line is multiplied by
     * exp(-2 pi i k twiddle index / twiddle_period). */
    int64_t twiddle_period;

    /* If it is not NULL, a line's transform is multiplied by these complex numbers, conjugated,
     * and transformed again. They are as many numbers apart as the input's `step`. The first `skip`
     * results are not written. */
    const char *spectrum;
    int skip;

    /* It serves an operand that is not a line. The pass then has no twiddles and no spectrum, and
     * an operand that is a line is all in range and has neither a multiplier nor a mirror. */
    struct pass_signal signal;

    /* If it is not 0, it is even, and one operand is the complex bins of a paired line that is so
     * many times as long as n. The pass is the last of that line's transform, or if it reads the
     * bins the first, and then it has twiddles. n is a power of two.
     *
     * Strand a is the elements a, a + strands, and so on. A bin needs two elements, which lie in
     * twin strands: a and strands - a, or 0 and strands / 2. So an axis of the batch has the first
     * half of the strands, with a as the twiddle index, and each stands for its twin too. From one
     * strand to the next, a line that is read is 1 index on, and one that is written n. The bins'
     * `step` is `strands`. */
    int strands;

    /* Nothing is transformed, and n may be any length. One operand is a line of complex numbers
     * whose index is j, and the other is not a line. Complex bins may lie where the line does. */
    bool only_moves;
};

/* Where the squared windows add up to no more than this share of the largest, a sample is 0. */
#define LEAST_OVERLAP 1e-10

/* The end of an inverse short-time transform. Sample i of `out` is the sum of the windowed frames
 * at i + pad, over that of the squared windows; see mulacc_istft. Frames are dense, and complex if
 * `out` is. The batch's `in` goes from one signal's frames to the next one's. */
struct overlap_add {
    const char *frames, *window;
    int64_t frame_stride, window_stride;
    int count, window_length, hop, pad;
    struct pass_operand out;
    struct pass_batch batch;
    bool is_double;
    char *scratch; /* for one real */
};

/* The two dense sequences of Bluestein's algorithm. chirp[j] is exp(-pi i j^2 / n) for j < n, or
 * with `inverse` its conjugate. `wrapped` is the conjugate of the chirp between -inputs and
 * outputs, with the indices taken modulo `length`. What lies in the gap is of no account. */
struct chirp {
    char *chirp, *wrapped;
    int n, length, inputs, outputs;
    bool inverse, is_double;
    bool is_transformed; /* `wrapped` gets the forward transform of that sequence instead. */
};

/* A back end's limits for one precision, and its kernels. The functions enqueue their work. */
struct fft_engine {
    const char *kernel;    /* the name for mulacc_choice */
    int64_t most_elements; /* of an operand, under 2^31 */
    int longest_axis;      /* at most 2^28, since padding can make a line four times as long */
    int longest_pass;
    int longest_split_pass;   /* for a transform that needs several; from 16 to longest_pass */
    int longest_in_columns;   /* Past this they are split too, if that needs no scratch. */
    int shortest_strand;      /* a power of two; the longest is longest_split_pass */
    int shortest_block;       /* of overlap-save; a power of two, at most longest_pass */
    int largest_radix;        /* within a pass, at least 13; it only serves to estimate costs */
    double power_of_two_cost; /* for each element, where other lengths cost 1 */
    /* A pass of up to the first length may have prime factors over 13, if they add up to at most
     * twice the second number. That is the sum at which one pass of Bluestein's algorithm is as
     * quick. Such a pass has no spectrum. */
    int longest_rough_pass, largest_prime_sum;
    double chirp_gap;  /* A transformed chirp needs a gap of this times the root of n. */
    int lines_to_fill; /* Fewer long lines than this leave much of the device idle in one pass. */
    int guard_bytes;   /* of scratch */

    void *user;
    mulacc_status (*borrow)(void *user, int64_t bytes, int alignment, char **scratch);
    mulacc_status (*run_pass)(void *user, const struct global_pass *pass);
    mulacc_status (*fill_chirp)(void *user, const struct chirp *chirp);
    mulacc_status (*overlap_add)(void *user, const struct overlap_add *frames);
    /* Follows the passes of a guarded convolution, and mends the outputs that an outlier spoiled.
     * If it is NULL, guarded convolutions are refused. */
    mulacc_status (*guard)(void *user, const struct device_signal *signal, char *scratch);
};

/* These have the contract of an operator in device/backend.h. */
mulacc_status mla_fft_by_passes(const struct device_call *call, const struct fft_engine *engine,
                                const struct device_fft *fft, mulacc_choice *choice);
mulacc_status mla_signal_by_passes(const struct device_call *call, const struct fft_engine *engine,
                                   const struct device_signal *signal, mulacc_choice *choice);

enum { MOST_FACTORS = 8 };

/* Returns the product of n's prime factors over 13. */
int mla_rough_part(int n);

/* Finds the fewest factors of n that are each at most `most`, as even as they can be and the
 * largest first. Returns how many they are, or 0 if there are none. */
int mla_even_factors(int64_t n, int most, int factor[MOST_FACTORS]);

#ifdef __cplusplus
}
#endif
#endif
