// What the strip kernels share: finding a strip, and reading and writing its rows.
#pragma once

#include "backends/cuda/conv/finish.cuh"
#include "backends/cuda/conv/strips.cuh"
#include "backends/cuda/gemm/fragments.cuh"

// These are a thread's channels of one pixel.
template <int N> struct alignas(4 * N) words { uint32_t at[N]; };

// The instructions are volatile, or else the compiler repeats them in each branch that has a use.
template <class T, int N, int V> DEVICE void widen(const words<N> &from, float (&v)[V]) {
    UNROLL
    for (int i = 0; i < N; i++) {
        if constexpr (std::is_same_v<T, __half>)
            asm volatile(
                "{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
                : "=&f"(v[2 * i]), "=f"(v[2 * i + 1])
                : "r"(from.at[i]));
        else if constexpr (sizeof(T) == 2)
            asm volatile("shl.b32 %0, %2, 16; and.b32 %1, %2, 0xffff0000;"
                         : "=&f"(v[2 * i]), "=f"(v[2 * i + 1])
                         : "r"(from.at[i]));
        else
            v[i] = __uint_as_float(from.at[i]);
    }
}

// This is where a strip lies along one axis of the output. Its count may be 0.
struct strip_span {
    int first, count;

    DEVICE strip_span(const strip_axis &a, int number) {
        const int remainder = a.dilation.take(number), dilation = a.dilation.by;
        first = remainder + number * a.length * dilation;
        count = a.out - first + dilation - 1;
        a.dilation.take(count);
        count = min(count, a.length);
    }
};

// A task has ABREAST strips in the same rows, and this is one of them. It has no columns if it does
// not exist, and no rows if the task does not.
struct strip {
    int item;
    strip_span across, down;

    template <int ABREAST> static DEVICE strip of(const strips &p, int task, int which) {
        int run = min(task, p.tasks - 1);
        int item = p.abreast.take(run) * ABREAST + which;
        const int number = p.across.strips.take(item);
        strip own = {item, {p.across, number}, {p.down, run}};
        own.across.count = item < p.items ? own.across.count : 0;
        own.down.count = task < p.tasks ? own.down.count : 0;
        return own;
    }

    DEVICE char *pixel_in(const strip_image &image, int column, int row) const {
        return image.data + item * image.item + (column * image.column + row * image.row);
    }
};

// Reads the rows that a strip's windows cover, each while the one before it is used. Zeros stand
// for the padding. dy is an image whose windows have one tap.
//
// One row in registers would not keep memory busy, unless there is a stride. So if it PREFETCHES,
// the next is sent to L2.
template <int TAPS, int STRIDE, int N, bool PREFETCHES = STRIDE == 1> struct strip_reader {
    static constexpr int COUNT = (STRIP - 1) * STRIDE + TAPS, CACHE_LINE = 128;

    const strips &p;
    const strip_image &image;
    const char *from, *fetched;
    int row;
    unsigned end, fetched_end, columns = 0;
    words<N> next[COUNT];

    // `offset` leads to the thread's channels. The first threads of a cache line each prefetch that
    // line of one pixel.
    DEVICE strip_reader(const strips &of, const strip &own, int offset, bool has_channels)
        : p(of), image(TAPS > 1 ? of.x : of.y) {
        const int column = own.across.first * STRIDE - (TAPS > 1 ? p.across.before : 0);
        const int wanted = has_channels && own.across.count && own.down.count
                               ? (own.across.count - 1) * STRIDE + TAPS
                               : 0;
        row = own.down.first * STRIDE - (TAPS > 1 ? p.down.before : 0);
        end = max(min(row + ((own.down.count - 1) * STRIDE + TAPS) * int(p.down.dilation.by),
                      TAPS > 1 ? p.down.in : p.down.out),
                  0);
        from = own.pixel_in(image, column, row) + offset;
        UNROLL
        for (int i = 0; i < COUNT; i++)
            if (i < wanted && (TAPS == 1 || column + i * p.across.dilation.by <
                                                static_cast<unsigned>(p.across.in)))
                columns |= 1U << i;
        const unsigned turn = static_cast<unsigned>(offset) % CACHE_LINE / sizeof(words<N>);
        const int pixel = TAPS / 2 + turn % STRIP;
        fetched = from + pixel * image.next_column;
        fetched_end = turn < STRIP && columns >> pixel & 1 ? end : 0;
        load();
    }

    DEVICE void load() {
        const unsigned present = static_cast<unsigned>(row) < end ? columns : 0;
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            next[i] = {};
            if (present >> i & 1)
                next[i] =
                    *reinterpret_cast<const words<N> *>(from + i * int64_t{image.next_column});
        }
        from += image.next_row;
        row += p.down.dilation.by;
        if constexpr (PREFETCHES)
            asm volatile("{.reg .pred p; setp.lt.u32 p, %1, %2; @p prefetch.global.L2 [%0];}" ::"l"(
                             fetched += image.next_row),
                         "r"(row), "r"(fetched_end));
    }

    // Calls use(column, words) for each pixel of the next row.
    template <class T, class Use> DEVICE void take(Use use) {
        if (sizeof(T) == 4 && p.rounds) {
            UNROLL
            for (int i = 0; i < COUNT * N; i++)
                next[i / N].at[i % N] = rounded_to_tf32(next[i / N].at[i % N]);
        }
        UNROLL
        for (int i = 0; i < COUNT; i++)
            use(i, next[i]);
        load();
    }
};

// This many rows of outputs meet one row of inputs.
template <int TAPS, int STRIDE> constexpr int OPEN_ROWS = div_up(TAPS, STRIDE);

// A turn takes STRIDE rows of inputs, and begins one row of outputs. For its row number `phase`,
// this calls use(age, line) for each open row of outputs, the oldest first. That began `age` turns
// ago, and meets the inputs through that line of taps.
template <int TAPS, int STRIDE, class Use>
DEVICE void for_each_open_row(const strip &own, int turn, int phase, Use use) {
    UNROLL
    for (int age = OPEN_ROWS<TAPS, STRIDE> - 1; age >= 0; age--)
        if (age * STRIDE + phase < TAPS &&
            static_cast<unsigned>(turn - age) < static_cast<unsigned>(own.down.count))
            use(age, age * STRIDE + phase);
}

// Adds a row of a depthwise layer's inputs to the open row of outputs of that age. A row's sums
// move to the registers of its new age as a turn's first tap is added.
template <int STRIDE, int COUNT, int TAPS, int V, int OPEN>
DEVICE void add_line_of_taps(const float (&v)[COUNT][V], const float (&w)[TAPS][V], int phase,
                             int age, float (&sum)[OPEN][STRIP][V]) {
    UNROLL
    for (int tap = 0; tap < TAPS; tap++) {
        UNROLL
        for (int n = 0; n < STRIP * V; n++) {
            const int i = n / V, j = n % V, from = phase || tap ? age : age - 1;
            sum[age][i][j] =
                fmaf(v[i * STRIDE + tap][j], w[tap][j], from < 0 ? 0 : sum[max(from, 0)][i][j]);
        }
    }
}

// Applies the epilogue to V channels of a strip's rows, and stores them.
template <class T, int V> struct strip_writer {
    using pixel = words<V * sizeof(T) / 4>;

    char *to;
    const char *term;
    int count;

    DEVICE strip_writer(const strips &p, const strip &own, int channel)
        : to(own.pixel_in(p.y, own.across.first, own.down.first) + channel * sizeof(T)),
          term(own.pixel_in(p.term, own.across.first, own.down.first) + channel * sizeof(T)),
          count(channel < p.outputs ? own.across.count : 0) {}

    DEVICE void write(const strips &p, const simple_epilogue &e, const float (&bias)[V],
                      float (&y)[STRIP][V]) {
        apply_simple_epilogue(
            e, reinterpret_cast<float(&)[STRIP * V]>(y), [&](int i) { return bias[i % V]; },
            [&](float(&v)[STRIP * V]) {
                UNROLL
                for (int i = 0; i < STRIP; i++) {
                    pixel bits = {};
                    if (i < count)
                        bits = *reinterpret_cast<const pixel *>(term + i * p.term.next_column);
                    widen<T>(bits, reinterpret_cast<float(&)[V]>(v[i * V]));
                }
                term += p.term.next_row;
            });
        UNROLL
        for (int i = 0; i < STRIP; i++) {
            pixel bits;
            UNROLL
            for (int j = 0; j < V; j += 4 / sizeof(T))
                bits.at[j * sizeof(T) / 4] =
                    sizeof(T) == 4 ? __float_as_uint(y[i][j]) : pack_pair<T>(y[i][j], y[i][j | 1]);
            if (i < count)
                *reinterpret_cast<pixel *>(to + i * int64_t{p.y.next_column}) = bits;
        }
        to += p.y.next_row;
    }
};

DEVICE int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }
