// Fills the two sequences of Bluestein's algorithm.
//
// The chirp's spectrum need not be found by a transform. The chirp has the frequency m / n at the
// index m, and if it is cut off smoothly there, its continuous spectrum is a chirp that is cut off
// likewise. The edge that is narrowest in both is erf(x sqrt(pi n)), for a frequency x from its
// middle. That leaves an error of under exp(-pi d^2 / 2 n) at d indices from the middle, so the
// edges lie in the gap between the indices that are used. Sampling then adds the spectrum's
// aliases.
#include "backends/cuda/fft/butterfly.cuh"
#include "backends/cuda/fft/fft.cuh"

#include <cmath>

namespace {

constexpr int THREADS = 128;
constexpr double EDGE_REACH = 6; // erf is 1 in f64 from here on

struct chirp_problem {
    chirp c;
    double over_n, over_length;
    double low, high; // are the frequencies of the edges
    double steepness, size;
    int first_alias, aliases;
};

// Returns exp(-pi i (n (k / period)^2 + phase)), or its conjugate for the inverse. The square is
// reduced as a sum of two doubles.
template <class T>
DEVICE complex<T> square_turns(const chirp &c, double k, double period, double reciprocal,
                               double phase) {
    const double n = c.n, x = __dmul_rn(k, reciprocal), x_error = fma(-x, period, k) * reciprocal;
    const double y = __dmul_rn(n, x), y_error = fma(n, x_error, fma(n, x, -y));
    const double z = __dmul_rn(x, y), z_error = fma(x, y, -z) + (x * y_error + y * x_error);
    const double quarters = rint(2 * z + 2 * phase);
    const complex<T> w = few_half_turns(static_cast<T>(z - (quarters / 2 - phase) + z_error));
    const auto turns = static_cast<int64_t>(quarters);
    const complex<T> turned =
        (turns & 1 ? complex<T>{w.im, -w.re} : w) * (turns & 2 ? T{-1} : T{1});
    return c.inverse ? conjugate(turned) : turned;
}

template <class T> DEVICE complex<T> spectrum_at(const chirp_problem &p, int k) {
    const double length = p.c.length, sign = p.c.inverse ? -1 : 1;
    complex<T> sum = {};
    ROLLED
    for (int i = p.first_alias; i < p.first_alias + p.aliases; i++) {
        const double index = sign * k + i * length, x = index * p.over_length;
        const double inside = fmin(x - p.low, p.high - x) * p.steepness;
        if (inside > -EDGE_REACH) {
            const T height = inside < EDGE_REACH ? erfc(static_cast<T>(-inside)) / 2 : 1;
            sum = sum + square_turns<T>(p.c, index, length, p.over_length, -0.25) * height;
        }
    }
    return sum * static_cast<T>(p.size);
}

template <class T> __global__ void chirp_kernel(const __grid_constant__ chirp_problem p) {
    const chirp &c = p.c;
    const int j = blockIdx.x * THREADS + threadIdx.x;
    const auto chirp_at = [&](int m) { return square_turns<T>(c, m, c.n, p.over_n, 0); };
    const complex<T> own = j < c.n ? chirp_at(j) : complex<T>{};
    const complex<T> wrapped = c.is_transformed          ? spectrum_at<T>(p, j)
                               : j < c.outputs           ? conjugate(own)
                               : c.length - j < c.inputs ? conjugate(chirp_at(c.length - j))
                                                         : complex<T>{};
    await_inputs();
    if (j < c.n)
        reinterpret_cast<complex<T> *>(c.chirp)[j] = own;
    if (j < c.length)
        reinterpret_cast<complex<T> *>(c.wrapped)[j] = wrapped;
}

} // namespace

mulacc_status fill_chirp(const session &s, const chirp &c) {
    const double n = c.n, length = c.length, high = (length + c.outputs - c.inputs) / 2 / n;
    chirp_problem p = {
        c, 1 / n, 1 / length, high - length / n, high, std::sqrt(M_PI * n), std::sqrt(n), 0, 0};
    const double reach = EDGE_REACH / p.steepness;
    p.first_alias = static_cast<int>(std::floor(p.low - reach)) + c.inverse;
    p.aliases = static_cast<int>(std::floor(p.high + reach)) + c.inverse + 1 - p.first_alias;
    return launch(s, c.is_double ? chirp_kernel<double> : chirp_kernel<float>,
                  {div_up(c.length, THREADS), THREADS}, p);
}
