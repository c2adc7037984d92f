// The contract between the planning of transforms and their one kernel.
#pragma once

#include <vector>

#include "backends/cuda/runtime/values.cuh"

// One side of a transform. The element with the index i is at data + i stride, if 0 <= i < count,
// and is otherwise zero or not written. Reading multiplies by a factor and then conjugates; writing
// does so the other way round.
struct port {
    char *data;
    int64_t stride;
    int count;
    bool is_real, conjugates;
    int mirror; // n, if the elements past n / 2 are the conjugates of those before
    const char *factor;
    int64_t factor_stride;
    int first = 0,
        step = 1; // element j of a line has the index first + j step, and more by the line
};

// What one step along an axis of the batch adds.
struct line_axis {
    int64_t size, in, out, factor;
    int in_index, out_index, turn;
};

// Forward transforms of length n, each within one block.
struct trip {
    port in, out;
    std::vector<line_axis> batch;
    int n;
    bool is_double;
    double scale = 1;
    int64_t turns = 0; // if not 0, output k of a line is multiplied by exp(-2 pi i k turn / turns)

    // If set, a line's transform is multiplied by this, conjugated, and transformed again. The
    // first `skip` results are dropped.
    const char *spectrum = nullptr;
    int skip = 0;
};

constexpr int MOST_RADIX = 16, MOST_PASSES = 8;

// The fewest factors of n that are each at most `most`, as even as they can be and the largest
// first; or none.
std::vector<int> factors_of(int64_t n, int most);

int longest_trip(const session &s, bool is_double);
mulacc_status run_trip(const session &s, trip t);

// chirp[j] = exp(-+ pi i j^2 / n), and `wrapped` is its conjugate from -n to n, modulo `length`.
mulacc_status fill_chirp(const session &s, char *chirp, char *wrapped, int n, int length,
                         bool inverse, bool is_double);
