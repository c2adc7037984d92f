// Multiplies float activations by 4-bit or 8-bit weights, which stay narrow until they are in
// registers.
//
// A code less its zero point is exact in 16 bits, and a scale multiplies its group's f32 sum. An
// f32 activation goes as three bf16 parts. So no accuracy is lost.
#include "backends/cuda/gemm/few_rows.cuh"
#include "backends/cuda/gemm/operands.cuh"

namespace {

constexpr int WARPS = 8, CHUNK = 128, SLICES = CHUNK / 32;

struct problem {
    operands f;
    device_matrix scale, zero;
    int group_shift;
};

// Of a thread's eight steps in a slice, pair p holds steps p and p + 4, as 4-bit codes come out.
struct pairs {
    uint32_t pair[4];
};

template <class A> struct activations {
    static constexpr int PARTS = sizeof(A) == 4 ? 3 : 1;
    uint4 raw[sizeof(A) / 2];

    DEVICE void read(const char *from, int steps) {
        UNROLL
        for (int i = 0; i < sizeof(A) / 2; i++)
            raw[i] = 4 * i < steps ? __ldg(reinterpret_cast<const uint4 *>(from) + i) : uint4{};
    }

    DEVICE void arrange(pairs (&parts)[PARTS]) const {
        const uint32_t *word = &raw[0].x;
        UNROLL
        for (int p = 0; p < 4; p++) {
            if constexpr (PARTS == 1) {
                parts[0].pair[p] =
                    __byte_perm(word[p / 2], word[2 + p / 2], p % 2 ? 0x7632 : 0x5410);
            } else {
                uint32_t x[] = {word[p], word[p + 4]};
                UNROLL
                for (int part = 0; part < PARTS; part++) {
                    parts[part].pair[p] = __byte_perm(x[0], x[1], 0x7632);
                    for (uint32_t &rest : x)
                        rest = isinf(__uint_as_float(rest))
                                   ? 0
                                   : __float_as_uint(__uint_as_float(rest) -
                                                     __uint_as_float(rest & 0xffff0000));
                }
            }
        }
    }
};

// A code in the low bits of BASE gives a float that is a constant more than it. Signed codes have
// their top bit flipped first.
template <class A, int BITS> struct decoder {
    static constexpr bool F16 = std::is_same_v<A, __half>, THROUGH_F32 = BITS == 8 && !F16;
    static constexpr uint32_t BASE = F16           ? 0x64006400
                                     : THROUGH_F32 ? 0x4b000000
                                                   : 0x43004300,
                              BOTH = THROUGH_F32 ? 1 : 0x10001;
    uint32_t flip;

    DEVICE uint32_t zero_of(int zero) const { return BASE + (zero + flip) * BOTH; }

    DEVICE pairs operator()(const char *codes, uint32_t zero) const {
        const uint2 w = BITS == 4 ? uint2{*reinterpret_cast<const uint32_t *>(codes), 0}
                                  : *reinterpret_cast<const uint2 *>(codes);
        pairs result;
        UNROLL
        for (int p = 0; p < 4; p++) {
            if constexpr (THROUGH_F32) {
                const auto value = [&](uint32_t word) {
                    return __float_as_uint(
                        __uint_as_float(__byte_perm(word ^ flip * 0x01010101, BASE, 0x7440 + p)) -
                        __uint_as_float(zero));
                };
                result.pair[p] = __byte_perm(value(w.x), value(w.y), 0x7632);
            } else {
                uint32_t x = BITS == 4 ? w.x >> 4 * p : __byte_perm(w.x, w.y, 0x0400 + 0x0101 * p);
                asm("lop3.b32 %0, %0, %1, %2, 0x6a;"
                    : "+r"(x)
                    : "n"(((1 << BITS) - 1) * BOTH), "r"(BASE + flip * BOTH)); // x & mask ^ base
                using Two = std::conditional_t<F16, __half2, __nv_bfloat162>;
                const Two difference =
                    __hsub2(reinterpret_cast<const Two &>(x), reinterpret_cast<const Two &>(zero));
                result.pair[p] = reinterpret_cast<const uint32_t &>(difference);
            }
        }
        return result;
    }
};

template <bool F16> DEVICE void multiply_slice(float (&d)[4], const pairs (&w)[2], const pairs &x) {
    UNROLL
    for (int p = 0; p < 4; p += 2)
        multiply_add<F16>(d, {w[0].pair[p], w[1].pair[p], w[0].pair[p + 1], w[1].pair[p + 1]},
                          {x.pair[p], x.pair[p + 1]});
}

template <class A, int BITS, int ACROSS, int DOWN> struct tile {
    using Sums = few_rows_sums<ACROSS, DOWN>;
    static constexpr int COLUMNS = Sums::COLUMNS, IN_LANE = div_up(COLUMNS, 32);
    static constexpr int RUN = CHUNK * BITS / 8, PITCH = RUN * 5 / 4;

    struct scale_and_zero {
        float scale;
        uint32_t zero; // as the decoder takes it
    };
    struct alignas(16) warp_memory {
        char codes[2][COLUMNS * PITCH];
        alignas(8) scale_and_zero of[SLICES][32 * IN_LANE];
    };
    static constexpr int BYTES =
        WARPS * std::max(sizeof(warp_memory), sizeof(typename Sums::warp_sums));

    const problem &p;
    const place at;
    const decoder<A, BITS> decode = {static_cast<uint32_t>(-lowest_code(p.f.b.type))};
    const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, k = static_cast<int>(p.f.k);
    const int columns = static_cast<int>(min(p.f.b.lines - at.column, int64_t{COLUMNS}));
    const bool one_group = activations<A>::PARTS == 1 && p.group_shift >= 7; // in a chunk
    Sums sums = {};

    DEVICE void fetch(char *stage, int first) const {
        constexpr int UNITS = 8 / BITS, APART = 32 / BITS;
        const int piece = lane % BITS * 16, column = lane / BITS;
        const int bytes = min(16, div_up(k, UNITS) - first / UNITS - piece);
        const char *from =
            p.f.b.data +
            offset_of(p.f.b, {line_of_b(p.f, at.column + column), 0, {at.batch[0], at.batch[1]}}) /
                UNITS +
            first / UNITS + piece;
        const int64_t step = p.f.b.row * (APART / UNITS) >> p.f.gated;
        const uint32_t to = shared_address(stage) + column * PITCH + piece;
        if (columns == COLUMNS && first + CHUNK <= k) {
            UNROLL
            for (int i = 0; i < COLUMNS; i += APART, from += step)
                copy_async(to + i * PITCH, from, 16);
        } else if (first < k) {
            ROLLED
            for (int i = 0; i < COLUMNS; i += APART, from += step) {
                const bool inside = bytes > 0 && column + i < columns;
                copy_some(to + i * PITCH, inside ? from : p.f.b.data, inside ? bytes : 0);
            }
        }
        commit_copies();
    }

    struct inputs {
        activations<A> x[SLICES][DOWN];
        float scale[SLICES][IN_LANE];
        int zero[SLICES][IN_LANE];
    };

    // Nothing here uses what it loads, so it does not wait.
    template <class T, class V>
    DEVICE void read_groups(const device_matrix &m, int first, V (&v)[SLICES][IN_LANE]) const {
        const char *from =
            m.data + offset_of(m, {0,
                                   line_of_b(p.f, at.column + min(lane, columns - 1)),
                                   {at.batch[0], at.batch[1]}});
        UNROLL
        for (int slice = 0; slice < SLICES && !(slice && one_group); slice++)
            load_as<T>(from + (int64_t{min(first + 32 * slice, k - 1)} >> p.group_shift) * m.row,
                       (32 >> p.f.gated) * m.column, div_up(columns - lane, 32), v[slice]);
    }

    DEVICE void read(int first, inputs &in) const {
        if (p.scale.data)
            read_groups<float>(p.scale, first, in.scale);
        if (p.zero.data && p.zero.type == MULACC_U8)
            read_groups<uint8_t>(p.zero, first, in.zero);
        else if (p.zero.data && p.zero.type == MULACC_S8)
            read_groups<int8_t>(p.zero, first, in.zero);
        else if (p.zero.data)
            read_groups<int32_t>(p.zero, first, in.zero);
        const char *from = p.f.a.data +
                           offset_of(p.f.a, {at.row + g, 0, {at.batch[0], at.batch[1]}}) +
                           (first + 8 * t) * sizeof(A);
        UNROLL
        for (int i = 0; i < DOWN; i++)
            for (int slice = 0; slice < SLICES; slice++)
                in.x[slice][i].read(
                    from + 8 * i * p.f.a.row + 32 * slice * sizeof(A),
                    at.row + g + 8 * i < p.f.a.lines ? k - first - 32 * slice - 8 * t : 0);
    }

    DEVICE void share_groups(const inputs &in, warp_memory &own, int *faults) const {
        UNROLL
        for (int slice = 0; slice < SLICES && !(slice && one_group); slice++)
            for (int i = 0; i < IN_LANE; i++) {
                const scale_and_zero c = {p.scale.data ? in.scale[slice][i] : 1,
                                          decode.zero_of(p.zero.data ? in.zero[slice][i] : 0)};
                own.of[slice][32 * i + lane] = c;
                check_scale(c.scale, faults);
                if (p.zero.data && static_cast<uint32_t>(in.zero[slice][i] + decode.flip) >> BITS)
                    faults[BAD_ZERO_POINT] = 1;
            }
    }

    // A group is at least `SPAN` slices.
    template <int SPAN> DEVICE void multiply(const warp_memory &own, int stage, const inputs &in) {
        UNROLL
        for (int first = 0; first < SLICES; first += SPAN) {
            pairs x[SPAN][DOWN][activations<A>::PARTS];
            UNROLL
            for (int slice = 0; slice < SPAN; slice++)
                for (int i = 0; i < DOWN; i++)
                    in.x[first + slice][i].arrange(x[slice][i]);
            UNROLL
            for (int j = 0; j < ACROSS; j++) {
                const scale_and_zero c[] = {own.of[first][16 * j + g],
                                            own.of[first][16 * j + g + 8]};
                float sum[DOWN][4] = {};
                UNROLL
                for (int slice = 0; slice < SPAN; slice++) {
                    const char *codes =
                        own.codes[stage] + (16 * j + g) * PITCH + ((first + slice) * 4 + t) * BITS;
                    const pairs w[] = {decode(codes, c[0].zero),
                                       decode(codes + 8 * PITCH, c[1].zero)};
                    UNROLL
                    for (int i = 0; i < DOWN; i++)
                        for (int part = activations<A>::PARTS - 1; part >= 0; part--)
                            multiply_slice<std::is_same_v<A, __half>>(sum[i], w, x[slice][i][part]);
                }
                UNROLL
                for (int i = 0; i < DOWN; i++)
                    for (int r = 0; r < 4; r++)
                        sums.total[j][i][r] += c[r / 2].scale * sum[i][r];
            }
        }
    }

    // Memory answers in order, so a chunk's small inputs are asked for just before its codes.
    DEVICE void run(char *memory, int *faults) {
        constexpr int STRIDE = WARPS * CHUNK;
        warp_memory &own = reinterpret_cast<warp_memory *>(memory)[threadIdx.x / 32];
        const int start = threadIdx.x / 32 * CHUNK;
        inputs next = {};
        read(start, next);
        fetch(own.codes[0], start);
        ROLLED
        for (int first = start, stage = 0; first < k; first += STRIDE, stage ^= 1) {
            const inputs in = next;
            share_groups(in, own, faults);
            read(first + STRIDE, next);
            fetch(own.codes[stage ^ 1], first + STRIDE);
            await_copies<1>();
            __syncwarp();
            if (one_group)
                multiply<SLICES>(own, stage, in);
            else
                multiply<1>(own, stage, in);
            __syncwarp();
        }
    }
};

template <class A, int BITS, int ACROSS, int DOWN>
__global__ __launch_bounds__(32 * WARPS,
                             1) void weights_kernel(const __grid_constant__ problem p,
                                                    const __grid_constant__ epilogue e) {
    extern __shared__ __align__(16) char memory[];
    tile<A, BITS, ACROSS, DOWN> x = {p, few_rows_sums<ACROSS, DOWN>::corner(p.f, blockIdx.x)};
    await_inputs();
    x.run(memory, e.faults);
    __syncthreads(); // The sums take the place of the codes.
    x.sums.write(memory, WARPS, e, x.at);
}

template <class A, int BITS, int ACROSS, int DOWN>
mulacc_status run_tile(const session &s, const problem &p, const epilogue &e) {
    const int64_t tiles = few_rows_sums<ACROSS, DOWN>::tiles(p.f);
    return launch(s, weights_kernel<A, BITS, ACROSS, DOWN>,
                  {tiles, 32 * WARPS, tile<A, BITS, ACROSS, DOWN>::BYTES}, p, e);
}

// A wide tile reads the activations less often, and a narrow one gives more blocks. Only the narrow
// one fits the 99 KiB of shared memory that every GPU offers a block.
template <class A, int BITS, int DOWN>
mulacc_status run_rows(const session &s, const problem &p, const epilogue &e) {
    constexpr int NARROW = 2, WIDE = sizeof(A) > 2 ? 3 : 24 / BITS;
    const auto cost = [&](int64_t tiles, int across) {
        return div_up(tiles, s.on->sm_count) * (across + 1);
    };
    const bool wide = s.has_fast_f64() && cost(few_rows_sums<WIDE, DOWN>::tiles(p.f), WIDE) <
                                              cost(few_rows_sums<NARROW, DOWN>::tiles(p.f), NARROW);
    return (wide ? run_tile<A, BITS, WIDE, DOWN> : run_tile<A, BITS, NARROW, DOWN>)(s, p, e);
}

template <class A, int BITS>
mulacc_status run_bits(const session &s, const problem &p, const epilogue &e) {
    return (e.m <= 8 ? run_rows<A, BITS, 1> : run_rows<A, BITS, 2>)(s, p, e);
}

template <class A> mulacc_status run_type(const session &s, const problem &p, const epilogue &e) {
    return (is_nibble(p.f.b.type) ? run_bits<A, 4> : run_bits<A, 8>)(s, p, e);
}

} // namespace

bool has_quantised_weights(const device_product &p) {
    return p.accumulator != MULACC_S32 && is_code(p.b.codes.type);
}

mulacc_status run_weights(session &s, const device_product &p, mulacc_choice *choice) {
    operands f = {operand_of(p.a.codes, p.m, p.k),
                  operand_of(transposed(p.b.codes), p.n, p.k),
                  p.k,
                  0,
                  {static_cast<int>(p.batch[0]), static_cast<int>(p.batch[1])},
                  p.gated};
    int64_t bytes[2] = {};
    operand staged[2];
    for (int i = 0; i < 2; i++) {
        const operand &x = i ? f.b : f.a;
        const int64_t line = div_up(p.k * bits_of(x.type), 8), units = elements_per_byte(x.type);
        if (is_vectorisable(x, p.k) && !x.mn_major && (i || line % 16 == 0))
            continue;
        const int64_t item = x.lines * pitch_for(line), first = distinct(x, f.batch, 0);
        staged[i] = {{nullptr,
                      pitch_for(line) * units,
                      bytes_of(x.type),
                      {x.batch[0] ? item * units : 0, x.batch[1] ? first * item * units : 0},
                      x.type},
                     x.lines,
                     false};
        bytes[i] = round_up(item * first * distinct(x, f.batch, 1), SCRATCH_ALIGNMENT);
    }
    const int64_t all = bytes[0] + bytes[1], asked = all ? all + SCRATCH_ALIGNMENT - 1 : 0;
    if (!suits_fast_kernels(p) || p.reproducible || p.quantization.has_table ||
        static_cast<double>(asked) > most_workspace(p)) {
        *choice = {sizeof *choice, 1, 0, "fma_simple", "tiled"};
        return s.call.runs ? run_simple(s, p, false) : MULACC_OK;
    }
    *choice = {sizeof *choice, 1, static_cast<uint64_t>(asked), "mma_weights",
               all ? "staged" : "tiled"};
    if (!s.call.runs)
        return MULACC_OK;
    char *scratch = nullptr;
    if (all)
        TRY(s.borrow(all, &scratch));
    for (int i = 0; i < 2; scratch += bytes[i++])
        if (operand &x = i ? f.b : f.a; bytes[i]) {
            staged[i].data = scratch;
            TRY(stage(s, x, staged[i], p.k, f.batch, false));
            x = staged[i];
        }
    const device_matrix no_line_sums[2] = {};
    return (f.a.type == MULACC_BF16 ? run_type<__nv_bfloat16>
            : f.a.type == MULACC_F16
                ? run_type<__half>
                : run_type<float>)(s, {f, p.b.scale, p.b.zero, p.quantization.group_shift},
                                   epilogue_of(p, no_line_sums, s.on->faults));
}
