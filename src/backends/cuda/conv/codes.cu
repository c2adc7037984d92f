#include "backends/cuda/conv/codes.cuh"

#include "backends/cuda/conv/finish_codes.cuh"

namespace {

constexpr int THREADS = 256, BLOCKS_ON_AN_SM = 3, QUAD = 4, RUN = 4, MOST_QUADS = 32;
constexpr int MOST_TABLE_ENTRIES = 2048; // of 16 bytes, so that those blocks fit any GPU's SM
constexpr uint32_t EACH_BYTE = 0x01010101;

// A block has a slice of quads, and teams of threads that take runs in turn. Its table has an entry
// for each tap, word and quad, and after the taps one with ones for the weights.
struct code_layer {
    device_operand x, w;
    struct {
        int in, taps, stride, dilation, pad;
    } axis[3];
    int inputs, outputs, cg, words, taps;
    int x_row, x_channel;          // are x's strides
    int64_t next_line, next_plane; // of taps, in x
    divisor tap_digits[3];         // count a tap's words, and the taps along two axes
    divisor kg, quads, slices, teams, runs[3];
    int run_count, width, parts;
    bool in_words; // x's words can be read whole, and adjacent threads take adjacent quads.
    bool is_simple, out_is_vector;
    code_epilogue simple;

    DEVICE int first_word(int quad) const {
        int group = QUAD * quad;
        kg.take(group);
        return group * cg >> 2;
    }
};

template <bool IS_UNSIGNED> DEVICE void add_products(uint32_t x, uint32_t w, uint32_t &sum) {
    if constexpr (IS_UNSIGNED)
        asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
    else
        asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
}

// Unsigned weights are made signed, by taking 128 from them and from their zero points.
DEVICE void fill_table(const code_layer &l, int slice, uint32_t *table) {
    const device_matrix &w = l.w.codes;
#pragma unroll 4
    for (int number = threadIdx.x; number < (l.taps + 1) * l.words * l.quads.by * QUAD;
         number += THREADS) {
        int rest = number / QUAD;
        const int quad = slice * l.quads.by + l.quads.take(rest);
        int group = min(QUAD * quad + number % QUAD, l.outputs - 1);
        const int output = l.kg.take(group);
        const int first = 4 * (l.first_word(quad) + l.tap_digits[0].take(rest)) - group * l.cg;
        const int tap = rest, across = l.tap_digits[1].take(rest),
                  down = l.tap_digits[2].take(rest);
        const char *from = w.data + offset_of(w, {first, output, {group, across, down, rest}});
        uint32_t word = 0;
        UNROLL
        for (int i = 0; i < 4; i++)
            if (static_cast<unsigned>(first + i) < l.cg)
                word |= (tap == l.taps ? 1U
                                       : static_cast<uint8_t>(from[i * w.row]) ^
                                             (w.type == MULACC_U8 ? 128U : 0))
                        << 8 * i;
        table[number] = word;
    }
}

template <bool IS_UNSIGNED, bool IN_WORDS> struct quad_reader {
    const code_layer &l;
    int first_channel;
    uint32_t padding; // is x's zero point in each byte

    // Loads the words of COUNT pixels that are `apart`, from `column` on. `size` is 0 if the line
    // lies in the padding.
    template <int COUNT>
    DEVICE void load(const char *line, int channel, int column, int apart, unsigned size,
                     uint32_t (&x)[COUNT]) const {
        // A channel past the last has no weights, so it may be any other.
        const int first = min(channel, l.inputs - (IN_WORDS ? 4 : 1));
        const char *from =
            line + int64_t{column} * l.x_row + (IN_WORDS ? first : int64_t{first} * l.x_channel);
        const int64_t step = int64_t{apart} * l.x_row;
        UNROLL
        for (int i = 0; i < COUNT; i++, from += step, column += apart) {
            // The compiler would otherwise find each address anew, in a dozen instructions.
            asm("" : "+l"(from));
            x[i] = padding;
            if (static_cast<unsigned>(column) >= size)
                continue;
            if constexpr (IN_WORDS) {
                x[i] = __ldca(reinterpret_cast<const uint32_t *>(from));
            } else {
                const auto byte = [&](int j) {
                    return __ldca(reinterpret_cast<const uint8_t *>(from) +
                                  int64_t{l.x_channel} * min(j, l.inputs - 1 - first));
                };
                x[i] = __byte_perm(__byte_perm(byte(0), byte(1), 0x40),
                                   __byte_perm(byte(2), byte(3), 0x40), 0x5410);
            }
        }
    }

    // Adds a span of taps, whose entries are `apart`, and returns its length. Each pixel is loaded
    // once. With a STRIDE of 0, any stride and dilation will do.
    template <int SPAN, int STRIDE>
    DEVICE int add_span(const char *line, unsigned size, int column, const uint4 *entry, int apart,
                        uint32_t (&sum)[RUN][QUAD]) const {
        constexpr int STEP = STRIDE ? STRIDE : 1;
        int word = 0;
        ROLLED
        do {
            uint32_t x[(RUN - 1) * STEP + SPAN];
            load(line, first_channel + 4 * word, column, STRIDE ? 1 : l.axis[0].stride, size, x);
            UNROLL
            for (int tap = 0; tap < SPAN; tap++) {
                const uint4 four = entry[tap * apart];
                const uint32_t w[] = {four.x, four.y, four.z, four.w};
                UNROLL
                for (int n = 0; n < RUN * QUAD; n++)
                    add_products<IS_UNSIGNED>(x[n / QUAD * STEP + tap], w[n % QUAD],
                                              sum[n / QUAD][n % QUAD]);
            }
            entry += l.quads.by;
        } while (++word < l.words);
        return SPAN;
    }

    template <class... Arguments>
    DEVICE int add_longest_span(int taps, Arguments &&...arguments) const {
        const int stride = l.axis[0].dilation == 1 ? l.axis[0].stride : 0;
        if (stride == 1 && taps >= 2)
            return taps >= 5   ? add_span<5, 1>(arguments...)
                   : taps == 3 ? add_span<3, 1>(arguments...)
                               : add_span<2, 1>(arguments...);
        if (stride == 2 && taps >= 3)
            return taps >= 5 ? add_span<5, 2>(arguments...) : add_span<3, 2>(arguments...);
        return add_span<1, 0>(arguments...);
    }

    DEVICE void add_window(const place &at, const uint4 *entry, int apart,
                           uint32_t (&sum)[RUN][QUAD]) const {
        const auto &[across, down, deep] = l.axis;
        const device_matrix &x = l.x.codes;
        const int column = static_cast<int>(at.row) * across.stride - across.pad;
        const int top = at.batch[1] * down.stride - down.pad;
        int z = at.batch[2] * deep.stride - deep.pad, y = top, across_left = across.taps,
            down_left = down.taps;
        const char *line = x.data + at.batch[3] * x.batch[3] + z * x.batch[2] + y * x.batch[1];
        int left = l.taps;
        ROLLED
        do {
            const bool is_inside =
                static_cast<unsigned>(z) < deep.in && static_cast<unsigned>(y) < down.in;
            const int span = add_longest_span(
                across_left, line, is_inside ? across.in : 0,
                column + (across.taps - across_left) * across.dilation, entry, apart, sum);
            entry += span * apart;
            left -= span;
            if (across_left -= span)
                continue;
            across_left = across.taps;
            y += down.dilation;
            line += l.next_line;
            if (--down_left)
                continue;
            down_left = down.taps;
            y = top;
            z += deep.dilation;
            line += l.next_plane;
        } while (left);
    }
};

DEVICE void store_run(const code_layer &l, const place &at, int channel,
                      const float (&y)[RUN * QUAD]) {
    const device_matrix &out = l.simple.out.codes;
    char *to =
        out.data + offset_of(out, {at.row, channel, {0, at.batch[1], at.batch[2], at.batch[3]}});
    const int pixels = l.width - static_cast<int>(at.row);
    with_encoding<true>(out.type, [&](auto element, auto encode) {
        using E = decltype(element);
        UNROLL
        for (int i = 0; i < RUN && i < pixels; i++, to += out.row) {
            const float *v = y + QUAD * i;
            if (!l.out_is_vector) {
                UNROLL
                for (int j = 0; j < QUAD; j++)
                    if (channel + j < l.outputs)
                        *reinterpret_cast<E *>(to + j * out.column) =
                            static_cast<E>(encode(v[j], 0));
            } else if constexpr (sizeof(E) == 1) {
                *reinterpret_cast<uint32_t *>(to) =
                    __byte_perm(encode(v[0], v[1]), encode(v[2], v[3]), 0x5410);
            } else if constexpr (sizeof(E) == 2) {
                *reinterpret_cast<uint2 *>(to) = {encode(v[0], v[1]), encode(v[2], v[3])};
            } else {
                *reinterpret_cast<float4 *>(to) = {v[0], v[1], v[2], v[3]};
            }
        }
    });
}

DEVICE void apply_steps(const code_layer &l, const epilogue &e, place at, int channel,
                        const uint32_t (&sum)[RUN][QUAD]) {
    ROLLED
    for (int j = 0; j < QUAD && channel + j < l.outputs; j++) {
        uint32_t column[RUN];
        UNROLL
        for (int i = 0; i < RUN; i++)
            column[i] = j == 0 ? sum[i][0] : j == 1 ? sum[i][1] : j == 2 ? sum[i][2] : sum[i][3];
        at.batch[0] = channel + j;
        at.column = l.kg.take(at.batch[0]);
        apply_epilogue(e, at, column);
    }
}

// sum (x - zx)(w - zw) = sum x w - zw sum x - zx sum (w - zw)
template <bool IS_UNSIGNED, bool IN_WORDS>
__global__
__launch_bounds__(THREADS, BLOCKS_ON_AN_SM) void codes_kernel(const __grid_constant__ code_layer l,
                                                              const __grid_constant__ epilogue e) {
    extern __shared__ uint4 table[];
    int part = blockIdx.x, major = threadIdx.x;
    const int slice = l.slices.take(part), minor = (IN_WORDS ? l.quads : l.teams).take(major);
    const int own = IN_WORDS ? minor : major, team = IN_WORDS ? major : minor;
    const int quad = slice * l.quads.by + own, channel = QUAD * quad, apart = l.words * l.quads.by;
    await_inputs();
    fill_table(l, slice, reinterpret_cast<uint32_t *>(table));
    const int x_zero = zero_point_of(l.x, e.faults);
    const quantiser q(l.simple);
    uint32_t start[QUAD] = {}, w_zero[QUAD];
    float scale[QUAD], bias[QUAD];
    UNROLL
    for (int j = 0; j < QUAD; j++) {
        const int which = min(channel + j, l.outputs - 1);
        int group = which;
        const int output = l.kg.take(group);
        w_zero[j] =
            zero_point_of(l.w, e.faults, group, output) - (l.w.codes.type == MULACC_U8 ? 128 : 0);
        scale[j] = scale_of_sums(l.simple, group, output);
        bias[j] = bias_of_channel(l.simple, which);
    }
    __syncthreads();
    if (team >= l.teams.by || own >= l.quads.by || channel >= l.outputs)
        return;
    ROLLED
    for (int i = 0; i < l.taps * l.words && x_zero; i++) {
        const uint4 w = table[i * l.quads.by + own];
        const uint32_t words[] = {w.x, w.y, w.z, w.w};
        UNROLL
        for (int j = 0; j < QUAD; j++)
            add_products<false>(EACH_BYTE, words[j], start[j]);
    }
    UNROLL
    for (int j = 0; j < QUAD; j++)
        start[j] = (w_zero[j] * (l.taps * l.cg) - start[j]) * x_zero;
    const bool has_w_zero = l.w.zero.data || l.w.codes.type == MULACC_U8;
    const quad_reader<IS_UNSIGNED, IN_WORDS> reader = {l, 4 * l.first_word(quad),
                                                       (x_zero & 255) * EACH_BYTE};
    ROLLED
    for (int run = part * l.teams.by + team; run < l.run_count; run += l.parts * l.teams.by) {
        int rest = run;
        place at = {RUN * l.runs[0].take(rest)};
        at.batch[1] = l.runs[1].take(rest);
        at.batch[2] = l.runs[2].take(rest);
        at.batch[3] = rest;
        uint32_t sum[RUN][QUAD] = {};
        ROLLED
        for (bool of_ones = has_w_zero;; of_ones = false) {
            if (!of_ones) {
                UNROLL
                for (int i = 0; i < RUN * QUAD; i++)
                    sum[i / QUAD][i % QUAD] =
                        start[i % QUAD] - w_zero[i % QUAD] * sum[i / QUAD][i % QUAD];
            }
            reader.add_window(at, table + own + (of_ones ? l.taps * apart : 0), of_ones ? 0 : apart,
                              sum);
            if (!of_ones)
                break;
        }
        if (!l.is_simple) {
            apply_steps(l, e, at, channel, sum);
            continue;
        }
        float y[RUN * QUAD];
        apply_code_epilogue(
            l.simple, q, reinterpret_cast<const uint32_t(&)[RUN * QUAD]>(sum),
            [&](int i) { return scale[i % QUAD]; }, [&](int i) { return bias[i % QUAD]; }, y);
        store_run(l, at, channel, y);
    }
}

// Returns the most words that a quad depends on. The pattern repeats after four groups.
int64_t words_of(const device_conv &c) {
    int64_t most = 0;
    const int64_t outputs = c.groups * c.kg;
    for (int64_t first = 0; first < std::min(outputs, 4 * c.kg); first += QUAD) {
        const int64_t last = std::min(first + QUAD, outputs) - 1;
        most = std::max(most, div_up((last / c.kg + 1) * c.cg, 4) - first / c.kg * c.cg / 4);
    }
    return most;
}

// Says whether an image's channels are dense and come in aligned fours.
bool has_quads(const device_conv &c, const device_matrix &m, int64_t in_group,
               int64_t device_axis::*size) {
    const int64_t bytes = bytes_of(m.type);
    uint64_t bits = reinterpret_cast<uintptr_t>(m.data) | c.groups * in_group * bytes;
    for (int i = 0; i < AXES; i++)
        bits |= c.axis[i].*size > 1 ? image_stride(&m, i) : 0;
    return m.column == bytes && bits % (QUAD * bytes) == 0;
}

} // namespace

bool suits_codes(const device_conv &c) {
    const device_matrix &x = c.product.a.codes;
    return std::max(std::abs(x.row), std::abs(x.column)) < INT32_MAX &&
           (taps_of(c) + 1) * words_of(c) <= MOST_TABLE_ENTRIES;
}

mulacc_status run_codes(const session &s, const device_conv &c, const epilogue &e) {
    const device_product &p = c.product;
    code_layer l = {};
    l.x = p.a;
    l.w = p.b;
    for (int i = 0; i < 3; i++) {
        const device_axis &a = c.axis[i];
        l.axis[i] = {static_cast<int>(a.in), static_cast<int>(a.taps), static_cast<int>(a.stride),
                     static_cast<int>(a.dilation), static_cast<int>(a.pad)};
        l.runs[i] = divisor(i == WIDTH ? div_up(a.out, RUN) : a.out);
    }
    l.inputs = static_cast<int>(c.groups * c.cg);
    l.outputs = static_cast<int>(c.groups * c.kg);
    l.cg = static_cast<int>(c.cg);
    l.kg = divisor(c.kg);
    l.words = static_cast<int>(words_of(c));
    l.taps = static_cast<int>(taps_of(c));
    l.x_row = static_cast<int>(p.a.codes.row);
    l.x_channel = static_cast<int>(p.a.codes.column);
    const device_axis &down = c.axis[HEIGHT];
    l.next_line = down.dilation * p.a.codes.batch[1];
    l.next_plane = c.axis[DEPTH_AXIS].dilation * p.a.codes.batch[2] - down.taps * l.next_line;
    for (int i = 0; i < 3; i++)
        l.tap_digits[i] = divisor(i ? c.axis[i - 1].taps : l.words);
    l.width = static_cast<int>(c.axis[WIDTH].out);
    l.run_count = static_cast<int>(pixels_of(c) / l.width * l.runs[0].by);
    l.in_words = has_quads(c, p.a.codes, c.cg, &device_axis::in);
    l.out_is_vector = has_quads(c, p.out.codes, c.kg, &device_axis::out);
    l.is_simple = simplify_code_epilogue(c, l.simple);
    if (!l.is_simple)
        l.simple = {};
    l.simple.faults = s.on->faults;

    // Where channels are apart, a warp has one quad. Otherwise slices start on a sector if they
    // can.
    const int entries = (l.taps + 1) * l.words, quads = div_up(l.outputs, QUAD);
    const int most = std::min(MOST_TABLE_ENTRIES / entries, l.in_words ? MOST_QUADS : THREADS / 32);
    const int even = div_up(quads, div_up(quads, most));
    l.quads = divisor(even < quads && round_up(even, 4) <= most ? round_up(even, 4) : even);
    l.slices = divisor(div_up(quads, l.quads.by));
    l.teams = divisor(THREADS / l.quads.by);
    const int turns = div_up(l.run_count, l.teams.by);
    const int at_once = std::max<int>(BLOCKS_ON_AN_SM * s.on->sm_count / l.slices.by, 1);
    l.parts = div_up(turns, div_up(turns, at_once));
    const auto kernel = p.a.codes.type == MULACC_U8
                            ? l.in_words ? codes_kernel<true, true> : codes_kernel<true, false>
                        : l.in_words ? codes_kernel<false, true>
                                     : codes_kernel<false, false>;
    return launch(
        s, kernel,
        {int64_t{l.parts} * l.slices.by, THREADS, 16 * entries * static_cast<int>(l.quads.by)}, l,
        e);
}
