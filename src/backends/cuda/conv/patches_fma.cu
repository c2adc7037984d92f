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

// Adds a span of each line of a phase's taps. `w` is where the first one's weights are.
template <class T, int SPAN, int STRIDE>
DEVICE void add_spans(const patches &p, const patch_phase &phase, int x, int w,
                      float (&sum)[RUN][IN_WORD<T>]) {
    constexpr int E = IN_WORD<T>, PITCH = weight_pitch(sizeof(T));
    const int channels = E == 1 ? p.cg.by : 1, depth = phase.depth;
    ROLLED
    for (int deep = 0; deep < depth; deep++) {
        int x_line = x + deep * p.tap_offset[DEPTH_AXIS];
        int w_line = w + deep * p.tap_step[DEPTH_AXIS] * PITCH;
        ROLLED
        for (int down = 0; down < static_cast<int>(phase.down.by); down++) {
            ROLLED
            for (int channel = 0; channel < channels; channel++) {
                float weights[SPAN][E];
                UNROLL
                for (int i = 0; i < SPAN; i++)
                    read_channels<float>(
                        w_line + (channel * p.taps.by + i * p.tap_step[WIDTH]) * PITCH, weights[i]);
                for_each_product<T, SPAN, STRIDE>(
                    p, x_line + 4 * channel, 1, [&](int i, int tap, const float(&v)[E]) {
                        UNROLL
                        for (int j = 0; j < E; j++)
                            sum[i][j] = fmaf(v[j], weights[tap][j], sum[i][j]);
                    });
            }
            x_line += p.tap_offset[HEIGHT];
            w_line += p.tap_step[HEIGHT] * PITCH;
        }
    }
}

// Adds the longest span that has code and at most `taps` taps, and returns its length.
template <class T, class... Arguments>
DEVICE int add_longest_span(int taps, int stride, Arguments &&...arguments) {
    if (stride == 1 && taps >= 7)
        return add_spans<T, 7, 1>(arguments...), 7;
    if (stride == 1 && taps >= 5)
        return add_spans<T, 5, 1>(arguments...), 5;
    if (stride == 1 && taps == 4)
        return add_spans<T, 4, 1>(arguments...), 4;
    if (stride == 1 && taps == 3)
        return add_spans<T, 3, 1>(arguments...), 3;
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

// Widens the slice's filter into rows, one for each input channel and tap. Adjacent threads take
// adjacent taps, as a depthwise filter has them.
template <class T, class W> DEVICE void load_weights(const patches &p, int slice) {
    constexpr int AT_ONCE = 4;
    const int count = outputs_in(p, slice) * p.cg.by * p.taps.by;
    ROLLED
    for (int first = threadIdx.x; first < count; first += AT_ONCE * blockDim.x) {
        W weights[AT_ONCE];
        int places[AT_ONCE];
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            int output = min(first + i * blockDim.x, count - 1);
            const int tap = p.taps.take(output), input = sizeof(T) == 2 ? 0 : p.cg.take(output);
            int group = slice * p.y.in_slice + output;
            const int in_group = sizeof(T) == 2 ? 0 : p.kg.take(group);
            weights[i] = *reinterpret_cast<const W *>(
                p.w.data + offset_of(p.w, {input, in_group, {group, tap}}));
            places[i] = (input * p.taps.by + tap) * weight_pitch(sizeof(T)) + 4 * output;
        }
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const float weight = value_of<float>(weights[i]);
            *reinterpret_cast<float *>(patch_memory + p.weights_at + places[i]) =
                sizeof(T) == 4 && p.rounds ? to_tf32(weight) : weight;
        }
    }
}

template <class T>
__global__ __launch_bounds__(FMA_THREADS / 4,
                             4) void forward_kernel(const __grid_constant__ patches p,
                                                    const __grid_constant__ patch_epilogue e) {
    constexpr int E = IN_WORD<T>;
    int number = blockIdx.x;
    const int slice = p.slices.take(number);
    const tile_place tile(p.tiles, slice, number);
    const unsigned words = div_up(outputs_in(p, slice), E);
    const int word = threadIdx.x % words, team = threadIdx.x / words, teams = blockDim.x / words;
    await_inputs();
    ROLLED
    for (int i = 0; i < (e.term.data ? 2 : 1); i++)
        load_box<T>(i ? e.term_box : p.x, tile, i ? p.y_at : 0);
    float bias[E];
    load_biases(p, e, slice * p.y.in_slice + word * E, bias);
    sizeof(T) == 4 || p.has_f32_filter ? load_weights<T, float>(p, slice)
                                       : load_weights<T, T>(p, slice);
    await_boxes();
    round_to_tf32<T>(p, 0, p.x.pixels);
    const int stride = stride_of(p), inputs = inputs_of<T>(p, word);
    ROLLED
    for (int run = team; run < p.cell_count && team < teams; run += teams) {
        const int2 at = find_places<RUN>(p, run);
        ROLLED
        for (int index = 0; index < p.phases; index++) {
            const patch_phase &phase = p.phase[index];
            const int across = phase.across.by;
            float sum[RUN][E] = {};
            ROLLED
            for (int tap = 0; tap < across;)
                tap += add_longest_span<T>(
                    across - tap, stride, p, phase,
                    at.x + phase.x_offset + tap * p.tap_offset[WIDTH] + inputs,
                    p.weights_at + 4 * E * word +
                        (phase.first_tap + tap * p.tap_step[WIDTH]) * weight_pitch(sizeof(T)),
                    sum);
            finish<T>(e, bias, sum, [&](int i) {
                return at.y + phase.y_offset + i * p.y_step[WIDTH] + 4 * word;
            });
        }
    }
    __syncthreads();
    store_box<T>(p.y, tile, p.y_at);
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
        return parts ? launch(s, gradient_kernel<T>, x.grid(parts->parts), p, *parts)
                     : launch(s, forward_kernel<T>, x.grid(p.parts), p, x.e);
    });
}
