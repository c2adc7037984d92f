// Rounds quantised weights to 16 bits, for the dense kernels. A warp takes one strip.
#include "backends/cuda/gemm/weights_codes.cuh"

namespace {

constexpr int WARPS = 4, LINE_BYTES = 2 * CHUNK + 16;

struct panel {
    int first, positions;
    divisor chunks;
    char *to;
    int64_t pitch;
    int *overflows;
};

template <coding KIND, class T>
DEVICE void widen_strip(const weights_product &p, code_loader &loader, scale_reader &scales,
                        int chunk, char *codes, uint2 *terms, char *lines) {
    using Strip = strip_decoder<KIND, T, true>;
    const int lane = threadIdx.x % 32;
    loader.copy<KIND, 1>(0, 0);
    scales.copy<KIND, false, 1>(p.w, 0, chunk * CHUNK + lane / 16 * HALF_CHUNK);
    commit_copies();
    await_copies<0>();
    share_terms<KIND, false>(p.w, scales, 0, terms + first_terms(KIND, false),
                             rounding_terms<KIND, T>);
    __syncwarp();
    const Strip strip(typename Strip::constants(p.w), codes);
    const float table = KIND == coding::TABLE ? p.w.table[lane % 16] : 0;
    uint32_t *own = reinterpret_cast<uint32_t *>(lines + lane / 4 * LINE_BYTES) + lane % 4;
    UNROLL
    for (int f = 0; f < FRAGMENTS; f++) {
        const uint4 v =
            rounded_fragment(strip, reinterpret_cast<uint4 *>(terms) + lane / 4, f, table);
        own[8 * f] = v.x, own[8 * f + 4] = v.z;
        own[8 * f + 2 * LINE_BYTES] = v.y, own[8 * f + 4 + 2 * LINE_BYTES] = v.w;
    }
    __syncwarp();
}

// Only an exponent of all ones carries into the place of the sign.
DEVICE bool are_finite_halves(uint4 v) {
    const auto carries = [](uint32_t two) { return (two & 0x7c007c00) + 0x04000400; };
    return !((carries(v.x) | carries(v.y) | carries(v.z) | carries(v.w)) & 0x80008000);
}

template <class T>
__global__ __launch_bounds__(32 *
                             WARPS) void widen_kernel(const __grid_constant__ weights_product p,
                                                      const __grid_constant__ panel x) {
    __shared__ struct alignas(16) {
        char codes[strip_bytes(coding::BYTES)], scales[scale_bytes(coding::BYTES, false, 1)],
            lines[16 * LINE_BYTES];
        uint2 terms[FRAGMENTS * 16];
    } memory[WARPS];
    auto &own = memory[threadIdx.x / 32];
    int strip = blockIdx.x * WARPS + threadIdx.x / 32;
    const int chunk = x.chunks.take(strip), lane = threadIdx.x % 32;
    await_inputs();
    if (16 * strip >= x.positions)
        return;
    code_loader loader(p, {0, x.first + 16 * strip, {}}, chunk, own.codes);
    scale_reader scales(p, {0, x.first + 16 * strip + lane % 16, {}}, own.scales);
    with_coding(p.w.kind, [&](auto kind) {
        widen_strip<decltype(kind)::value, T>(p, loader, scales, chunk, own.codes, own.terms,
                                              own.lines);
    });
    scales.report(p);
    UNROLL
    for (int i = lane / 16; i < 16; i += 2)
        if (const int position = 16 * strip + i; position < x.positions) {
            const uint4 v = reinterpret_cast<const uint4 *>(own.lines + (i / 2 + i % 2 * 8) *
                                                                            LINE_BYTES)[lane % 16];
            reinterpret_cast<uint4 *>(x.to + line_at(position, x.positions, p.gated) *
                                                 x.pitch)[16 * chunk + lane % 16] = v;
            if (std::is_same_v<T, __half> && !are_finite_halves(v))
                *x.overflows = 0;
        }
}

} // namespace

mulacc_status widen_weights(const session &s, const weights_product &p, int first, int positions,
                            char *to, int64_t pitch, int *overflows) {
    const panel x = {first, positions, divisor(div_up(p.w.k, CHUNK)), to, pitch, overflows};
    return launch(s, p.a.type == MULACC_F16 ? widen_kernel<__half> : widen_kernel<__nv_bfloat16>,
                  {div_up(int64_t{div_up(positions, 16)} * x.chunks.by, WARPS), 32 * WARPS}, p, x);
}
