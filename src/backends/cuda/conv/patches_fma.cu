// The patch kernels on the FMA units: for depthwise layers, and for narrow groups in true f32.
//
// A thread has one word of output channels. It reads a line of inputs once for a run of cells and
// a span of taps, so that most of its instructions are FMAs.
#include "backends/cuda/conv/patch_tiles.cuh"

namespace {

template <class T> constexpr int IN_WORD = 4 / sizeof(T);

// Calls use(cell, tap, channels) for each cell of a run and each tap of a span, from `x` on. With a
// STRIDE of 0, any stride and dilation will do, and `taps` limits what is read.
template <class T, int SPAN, int STRIDE, class Use>
DEVICE void for_each_product(const patches &p, int x, int taps, Use use) {
    float v[IN_WORD<T>];
    if constexpr (STRIDE) {
        UNROLL
        for (int pixel = 0; pixel < (RUN - 1) * STRIDE + SPAN; pixel++) {
            read_channels<T>(x + pixel * PIXEL_PITCH, v);
            UNROLL
            for (int i = 0; i < RUN; i++)
                if (const int tap = pixel - i * STRIDE; tap >= 0 && tap < SPAN)
                    use(i, tap, v);
        }
    } else {
        UNROLL
        for (int i = 0; i < SPAN * RUN; i++) {
            read_channels<T>(
                x + i % RUN * p.x_step[WIDTH] + min(i / RUN, taps - 1) * p.tap_offset[WIDTH], v);
            use(i % RUN, i / RUN, v);
        }
    }
}

// Returns the STRIDE that suits the width.
DEVICE int stride_of(const patches &p) {
    const bool is_dilated = p.tap_offset[WIDTH] != PIXEL_PITCH;
    return is_dilated || p.x_step[WIDTH] > 2 * PIXEL_PITCH ? 0 : p.x_step[WIDTH] / PIXEL_PITCH;
}

// Returns where a word's inputs start in a pixel.
template <class T> DEVICE int inputs_of(const patches &p, int word) {
    if (sizeof(T) == 2)
        return 4 * word;
    p.kg.take(word);
    return 4 * word * p.cg.by;
}

// Adds a span of each of so many lines of taps. `row` is where the first one's weights are, and
// `own` is where the thread's are in a row.
template <class T, int SPAN, int STRIDE>
DEVICE void add_spans(const patches &p, int x, int row, int own, int lines, int line_pitch,
                      float (&sum)[RUN][IN_WORD<T>]) {
    constexpr int E = IN_WORD<T>, PITCH = weight_pitch(sizeof(T));
    ROLLED
    for (; lines > 0; lines--, row += line_pitch) {
        float weights[SPAN][E];
        const int offset = shared_at<int>(row + PITCH - 4);
        UNROLL
        for (int i = 0; i < SPAN; i++)
            read_channels<float>(row + own + i * PITCH, weights[i]);
        for_each_product<T, SPAN, STRIDE>(
            p, x + offset, 1, [&](int i, int tap, const float(&v)[E]) {
                UNROLL
                for (int j = 0; j < E; j++)
                    sum[i][j] = fmaf(v[j], weights[tap][j], sum[i][j]);
            });
    }
}

// Adds the longest span that has code and at most `taps` taps, and returns its length.
template <class T, class... Arguments>
DEVICE int add_longest_span(int taps, int stride, Arguments &&...arguments) {
    if (stride == 1 && taps == 3)
        return add_spans<T, 3, 1>(arguments...), 3;
    if (stride == 1 && taps >= 7)
        return add_spans<T, 7, 1>(arguments...), 7;
    if (stride == 1 && taps >= 5)
        return add_spans<T, 5, 1>(arguments...), 5;
    if (stride == 1 && taps == 4)
        return add_spans<T, 4, 1>(arguments...), 4;
    if (stride == 1 && taps == 2)
        return add_spans<T, 2, 1>(arguments...), 2;
    if (stride == 2 && taps >= 7)
        return add_spans<T, 7, 2>(arguments...), 7;
    if (stride == 2 && taps >= 5)
        return add_spans<T, 5, 2>(arguments...), 5;
    if (stride == 2 && taps >= 3)
        return add_spans<T, 3, 2>(arguments...), 3;
    return add_spans<T, 1, 0>(arguments...), 1;
}

// Widens the slice's filter into rows: for each line of taps and each input channel, that line's
// taps. Adjacent lanes take adjacent taps, as a depthwise filter has them.
template <class T> DEVICE void load_weights(const patches &p, int slice) {
    constexpr int PITCH = weight_pitch(sizeof(T)), AT_ONCE = 8;
    const int outputs = outputs_in(p, slice), warps = blockDim.x / 32;
    ROLLED
    for (int entry = threadIdx.x % 32; entry < static_cast<int>(p.cg.by * p.taps.by); entry += 32) {
        int input = entry;
        const used_tap tap(p, p.taps.take(input));
        if (tap.number < 0)
            continue;
        const patch_phase &phase = p.phase[tap.phase];
        const int row =
            p.weights_at + PITCH * (phase.taps_before * p.cg.by +
                                    (tap.line * p.cg.by + input) * phase.across.by + tap.across);
        const char *from = p.w.data + input * p.w.row + tap.number * p.w.batch[1];
        if (threadIdx.x < 32)
            shared_at<int>(row + PITCH - 4) = tap.offset + 4 * input;
        ROLLED
        for (int first = threadIdx.x / 32; first < outputs; first += AT_ONCE * warps) {
            T weights[AT_ONCE];
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                int group = slice * p.y.in_slice + min(first + i * warps, outputs - 1);
                const int column = sizeof(T) == 2 ? 0 : p.kg.take(group);
                weights[i] =
                    *reinterpret_cast<const T *>(from + column * p.w.column + group * p.w.batch[0]);
            }
            UNROLL
            for (int i = 0; i < AT_ONCE; i++)
                if (const float weight = value_of<float>(weights[i]); first + i * warps < outputs)
                    shared_at<float>(row + 4 * (first + i * warps)) =
                        sizeof(T) == 4 && p.rounds ? to_tf32(weight) : weight;
        }
    }
}

template <class T>
__global__ __launch_bounds__(FMA_THREADS / 2,
                             2) void forward_kernel(const __grid_constant__ patches p,
                                                    const __grid_constant__ patch_epilogue e) {
    constexpr int E = IN_WORD<T>, PITCH = weight_pitch(sizeof(T));
    int part = blockIdx.x;
    const int slice = p.slices.take(part);
    const unsigned words = div_up(outputs_in(p, slice), E);
    const int word = threadIdx.x % words, team = threadIdx.x / words, teams = blockDim.x / words;
    const int stride = stride_of(p), inputs = inputs_of<T>(p, word), cg = E == 1 ? p.cg.by : 1;
    float bias[E];
    const auto prepare = [&] {
        load_biases(p, e, slice * p.y.in_slice + word * E, bias);
        load_weights<T>(p, slice);
    };
    convolve_tiles<T, RUN>(p, e, slice, part, prepare, [&](int buffer) {
        ROLLED
        for (int index = 0; index < p.phases; index++) {
            const patch_phase &phase = p.phase[index];
            const int across = phase.across.by,
                      rows = p.weights_at + phase.taps_before * cg * PITCH;
            ROLLED
            for (int run = team < teams ? team : p.cell_count; run < p.cell_count; run += teams) {
                const int2 at = cell_at(p, run);
                float sum[RUN][E] = {};
                int tap = 0;
                ROLLED
                do
                    tap += add_longest_span<T>(across - tap, stride, p, at.x + buffer + inputs,
                                               rows + tap * PITCH, 4 * E * word, phase.lines * cg,
                                               across * PITCH, sum);
                while (tap < across);
                finish<T>(e, bias, sum, [&](int i) {
                    return at.y + phase.y_offset + i * p.y_step[WIDTH] + 4 * word;
                });
            }
        }
    });
}

// Adds a team's runs of a tile to a span of weights. `x` and `y` are the thread's own offsets.
template <class T, int SPAN, int STRIDE>
DEVICE void add_runs(const patches &p, const box_place &tile, int team, int x, int y, int taps,
                     float (&sum)[LONGEST_SPAN][IN_WORD<T>]) {
    constexpr int E = IN_WORD<T>;
    ROLLED
    for (int run = team; run < p.cell_count; run += p.teams) {
        const int2 at = cell_at(p, run);
        const uint32_t code = code_at(at.y);
        if (!tile.has(code))
            continue;
        const int outputs = tile.width - static_cast<int>(code % (1 << field_of(HEIGHT)));
        float dy[RUN][E];
        UNROLL
        for (int i = 0; i < RUN; i++)
            read_channels<T>(at.y + y + i * PIXEL_PITCH, dy[i]);
        // A cell past the image's edge must not multiply an infinite input by its zero.
        for_each_product<T, SPAN, STRIDE>(
            p, at.x + x, taps, [&](int i, int tap, const float(&v)[E]) {
                UNROLL
                for (int j = 0; j < E; j++)
                    if (i == 0 || i < outputs)
                        sum[tap][j] = fmaf(v[j], dy[i][j], sum[tap][j]);
            });
    }
}

template <class T, class... Arguments>
DEVICE void add_runs_to_span(int span, int stride, Arguments &&...arguments) {
    if (span == 7)
        stride == 1 ? add_runs<T, 7, 1>(arguments...) : add_runs<T, 7, 2>(arguments...);
    else if (span == 5)
        stride == 1 ? add_runs<T, 5, 1>(arguments...) : add_runs<T, 5, 2>(arguments...);
    else if (stride)
        stride == 1 ? add_runs<T, 3, 1>(arguments...) : add_runs<T, 3, 2>(arguments...);
    else
        add_runs<T, 3, 0>(arguments...);
}

// A unit is a span of taps for one input channel of each group. Without x, the patch is all ones.
template <class T>
__global__ __launch_bounds__(FMA_GRADIENT_THREADS / 2,
                             2) void gradient_kernel(const __grid_constant__ patches p,
                                                     const __grid_constant__ split parts) {
    constexpr int E = IN_WORD<T>;
    int part = blockIdx.x;
    const int set = p.unit_sets.take(part), slice = p.slices.take(part);
    const unsigned words = div_up(p.y.in_slice, E), size = words * p.units;
    const int word = threadIdx.x % words, team = threadIdx.x / size;
    const int unit = set * p.units + threadIdx.x % size / words;
    const bool works = team < p.teams && unit < p.unit_count;
    int line = unit;
    const int taps = p.phase[0].across.by, input = p.cg.take(line), spans = div_up(taps, p.span);
    const int across = line % spans * p.span, first_tap = line / spans * taps + across;
    const int x = inputs_of<T>(p, word) + 4 * input + used_tap(p, first_tap).offset;
    constexpr int IN_PIXEL = SLICE_BYTES / sizeof(T);
    for (int i = threadIdx.x; !p.x.data && i < p.x.pixels * IN_PIXEL; i += blockDim.x) {
        const int place = i / IN_PIXEL * PIXEL_PITCH + i % IN_PIXEL * sizeof(T);
        shared_at<T>(place) = shared_at<T>(place + p.second) = static_cast<T>(1.0F);
    }
    float sum[LONGEST_SPAN][E] = {};
    sum_tiles<T, RUN>(p, slice, part, parts.parts, [&](const box_place &tile, int buffer) {
        if (works)
            add_runs_to_span<T>(p.span, stride_of(p), p, tile, team, buffer + x, buffer + 4 * word,
                                taps - across, sum);
    });
    join_teams(p, team, size, sum);
    if (!works || team)
        return;
    UNROLL
    for (int j = 0; j < E; j++) {
        float *row = partial_row(parts, part, slice * p.y.in_slice + word * E + j);
        UNROLL
        for (int i = 0; i < LONGEST_SPAN; i++)
            if (word * E + j < outputs_in(p, slice) && i < min(p.span, taps - across))
                row[(first_tap + i) * p.cg.by + input] = sum[i][j];
    }
}

} // namespace

mulacc_status run_fma_patches(const session &s, const patch_plan &x, const split *parts) {
    const patches &p = x.p;
    return by_float_type(p.w.type, [&](auto *type) {
        using T = std::remove_pointer_t<decltype(type)>;
        if (parts)
            return launch(
                s, gradient_kernel<T>,
                {int64_t{parts->parts} * p.slices.by * p.unit_sets.by, x.threads, x.shared_bytes},
                p, *parts);
        return launch(s, forward_kernel<T>,
                      {int64_t{p.parts} * p.slices.by, x.threads, x.shared_bytes}, p, x.e);
    });
}
