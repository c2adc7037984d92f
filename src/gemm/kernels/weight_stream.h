/* Prefetches weights that come from memory and are read once, so that memory is never idle.
 *
 * A core's hardware prefetchers keep only so many lines of each page in flight. On Ice Lake one
 * sequential stream, prefetched at any distance, reads 11 GB/s, and eight at once read 15. So while
 * a microkernel reads one window of the weights in order, the next is fetched in eight parts at
 * once:
 *
 *     | being read -->            | ->  | ->  | ->  | ->  | ->  | ->  | ->  | ->  |
 *     |<-------- a window ------->|<------------------ the next ----------------->|
 *
 * The hint must be the one for L1, though the lines will have dropped to L2 by the time that they
 * are read. The one for L2 gains nothing there.
 *
 * On Zen 5 it is the other way round: one stream reads 35 GB/s, and eight read 25. Without the hint
 * `in_windows`, the eight prefetches are therefore adjacent and stay `b_prefetch` bytes ahead, and
 * a whole run is one window. */
#ifndef MLA_GEMM_KERNELS_WEIGHT_STREAM_H
#define MLA_GEMM_KERNELS_WEIGHT_STREAM_H

#include "gemm/kernels/parts.h"

/* Memory is idle while the last window is read, so a short run has short windows. All were chosen
 * on Ice Lake. */
enum {
    WINDOW_PARTS = 8,
    SHORTEST_WINDOW = 16 * KIB,
    LONGEST_WINDOW = 64 * KIB,
    WINDOWS_A_CALL = 8
};

/* A microkernel reads its weights in units of equal size. A run is units that are adjacent. */
struct weight_runs {
    const char *run; /* the one that the next window is in */
    int64_t done, units, runs_left;
    ptrdiff_t unit_bytes, stride;
    int64_t window; /* in units */
    int passes;     /* the times that the microkernel reads each unit */
    bool in_windows;
};

struct weight_stream {
    const char *next; /* in the window's first part */
    ptrdiff_t part, pace;
    int64_t calls_left;
    struct weight_runs *runs;
};

/* After the last window the stream stays on one line, since what follows may be another thread's.
 */
INLINE void open_window(struct weight_stream *stream) {
    struct weight_runs *r = stream->runs;
    if (r->done == r->units) {
        if (!r->runs_left) {
            *stream = (struct weight_stream){(const char *)r, 0, 0, INT64_MAX, r};
            return;
        }
        r->runs_left--;
        r->run += r->stride;
        r->done = 0;
    }
    const int64_t units = min64(r->window, r->units - r->done);
    stream->next = r->run + r->done * r->unit_bytes;
    stream->part =
        r->in_windows ? units * r->unit_bytes / WINDOW_PARTS : stream->pace / WINDOW_PARTS;
    stream->calls_left = units * r->passes;
    r->done += units;
}

/* Starts a stream over B, whose micro-panels each have `units` units. With several passes over each
 * micro-panel, they share the fetching of the next one. `runs` must outlive the stream. */
INLINE struct weight_stream stream_of_weights(const struct microkernel_args *args, int64_t units,
                                              ptrdiff_t unit_bytes, int passes,
                                              struct weight_runs *runs) {
    const int64_t micropanels = div_up(args->n, NR);
    const bool adjacent = units * unit_bytes == args->b_micropanel;
    const int64_t run = adjacent ? micropanels * units : units;
    const bool in_windows = args->in_windows;
    const int64_t bytes =
        in_windows ? min64(LONGEST_WINDOW, max64(SHORTEST_WINDOW,
                                                 micropanels * units * unit_bytes / WINDOWS_A_CALL))
                   : args->b_prefetch;
    const int64_t lead = passes > 1 ? units : min64(run, div_up(bytes, unit_bytes));
    *runs = (struct weight_runs){.run = args->b,
                                 .done = lead,
                                 .units = run,
                                 .runs_left = adjacent ? 0 : micropanels - 1,
                                 .unit_bytes = unit_bytes,
                                 .stride = args->b_micropanel,
                                 .window = in_windows ? lead : run,
                                 .passes = passes,
                                 .in_windows = in_windows};
    struct weight_stream stream = {
        .pace = div_up(unit_bytes, (in_windows ? WINDOW_PARTS : 1) * passes), .runs = runs};
    open_window(&stream);
    return stream;
}

/* Is called for each unit that is read. `most_bytes` is a constant, and at least a unit. */
INLINE void prefetch_weights(struct weight_stream *stream, int most_bytes) {
    const char *part = stream->next;
    UNROLL
    for (int i = 0; i < WINDOW_PARTS; i++, part = in_register(part + stream->part)) {
        UNROLL
        for (int line = 0; line * WINDOW_PARTS < most_bytes; line += CACHE_LINE)
            prefetch_l1(part + line);
    }
    stream->next += stream->pace;
    if (UNLIKELY(!--stream->calls_left))
        open_window(stream);
}

#endif
