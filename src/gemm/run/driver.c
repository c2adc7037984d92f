/* The one loop nest behind every product: pack B, pack A, microkernel, write out. It knows bytes
 * and strides, and no type, ISA or method.
 *
 * For each panel of B, which stays in L2, the rows of A go by in groups of one or a few tiles. So a
 * panel is packed once for all the rows, and A is often read where it lies. Until the last chunk of
 * k the accumulators live in scratch, which lets the output be C or the addend and be written once.
 */
#include "gemm/run/driver.h"

static struct panel panel_at(const struct block *b, int64_t l, int64_t j) {
    return (struct panel){l, j, min64(b->plan->kc, b->steps.end - l),
                          min64(b->plan->nc, b->columns.end - j)};
}

/* Which of its sweep's panels this is. */
static int64_t place_in_sweep(const struct block *b, struct panel p) {
    return b->plan->sweep == 1 ? 0 : (p.j - b->columns.begin) / b->plan->nc % b->plan->sweep;
}

/* After the last panel, n is 0 or less. */
static struct panel panel_after(const struct block *b, struct panel p) {
    const int64_t place = place_in_sweep(b, p), next = p.j + p.n;
    if (place + 1 < b->plan->sweep && next < b->columns.end)
        return panel_at(b, p.l, next);
    return is_last_chunk(b, p) ? panel_at(b, b->steps.begin, next)
                               : panel_at(b, p.l + p.steps, p.j - place * b->plan->nc);
}

/* The last group takes in a remainder of less than a tile, so that its tiles can even out. */
static int64_t rows_of_group(const struct block *b, int64_t i) {
    const int64_t left = b->rows.end - i;
    return left < b->plan->group + b->plan->mr ? left : b->plan->group;
}

static bool has_several_chunks(const struct block *b) {
    return b->steps.end - b->steps.begin > b->plan->kc;
}

/* With one chunk, each group in turn uses the same accumulators. */
static char *accumulators_of(const struct block *b, int64_t i) {
    const int64_t row = has_several_chunks(b) ? b->place * b->plan->mc + i - b->rows.begin : 0;
    return b->memory ? b->memory + b->plan->accumulators_offset + row * b->plan->accumulators_row
                     : NULL;
}

/* ---- Prefetching ---- */

/* The next panel is fetched evenly over this many rows at the end of a block. Any earlier, and it
 * would crowd L2. Chosen on Skylake. */
enum { ROWS_THAT_FETCH_A_PANEL = 384 };

/* The streams for the next panel end where those for the next group begin, so that a microkernel
 * sees one list. A group has streams for A, the accumulators, and up to two outputs. */
struct prefetcher {
    struct prefetch_stream list[MAX_PACKER_SOURCES + MAX_PACKER_SOURCES + 3];
    int panel_streams;
    int64_t first_row, lines_a_row, lines_left;
    struct panel_copy
        copy; /* It has no columns unless the microkernel is packing the next panel. */
};

/* The last two tiles of a block may be short ones, which pack nothing. */
static void start_copying(struct prefetcher *f, const struct block *b, struct panel next,
                          struct range rows, const struct microkernel_args *args) {
    const int64_t tiles = (rows.end - f->first_row) / b->plan->mr - 2;
    if (tiles <= 0 || div_up(next.steps, tiles) > args->steps / STEPS_PER_PREFETCH)
        return;
    f->copy = mla_gemm_start_copy(b, args, next);
    f->copy.each = div_up(next.steps, tiles);
}

/* The panel to prefetch. The block's last is followed by the first of the columns `next`. */
static struct panel coming_panel(const struct block *b, struct panel p, struct range next) {
    struct panel coming = panel_after(b, p);
    if (coming.n <= 0) {
        coming.j = next.begin;
        coming.n = min64(b->plan->nc, next.end - next.begin);
    }
    return coming;
}

static void start_prefetching(struct prefetcher *f, const struct block *b, struct panel p,
                              struct range rows, struct range next_columns,
                              const struct microkernel_args *args) {
    struct panel next = coming_panel(b, p, next_columns);
    f->first_row = max64(rows.begin, rows.end - ROWS_THAT_FETCH_A_PANEL);
    f->copy.n = 0;
    if (b->plan->prefetch.packs_ahead && panel_after(b, p).n > 0)
        start_copying(f, b, next, rows, args);
    next.j += f->copy.n;
    next.n -= f->copy.n;
    f->panel_streams = next.n > 0 ? mla_gemm_list_b(b, next, f->list) : 0;
    f->lines_left = f->panel_streams ? f->list[0].budget : 0;
    f->lines_a_row = div_up(f->lines_left, rows.end - f->first_row);
    for (int s = 0; s < f->panel_streams; s++)
        f->list[s].budget = 0;
}

/* Lists what the group from row i will need from beyond L2, and returns the end of the list. */
static struct prefetch_stream *list_group(const struct block *b, struct panel p, int64_t i,
                                          struct prefetch_stream *list) {
    const int64_t m = rows_of_group(b, i), bytes = b->plan->base->bytes;
    list += mla_gemm_list_a(b, p, i, m, list);
    if (has_several_chunks(b))
        *list++ = prefetch_stream_of(
            (struct view){accumulators_of(b, i), b->plan->accumulators_row, bytes}, m, p.n, bytes);
    if (!is_last_chunk(b, p))
        return list;
    *list++ = prefetch_stream_of(view_at(b->view[OUT], i, p.j), m, p.n,
                                 type_bytes(b->problem->type_of[OUT]));
    if (b->writer && b->writer->other_output)
        *list++ = b->writer->other_output(b, (struct region){i, p.j, m, p.n});
    return list;
}

/* Gives the group from row i its share of the next panel, and all of the next group. */
static void set_streams(struct prefetcher *f, const struct block *b, struct panel p, int64_t i,
                        int64_t end, struct microkernel_args *args) {
    const int64_t next = i + args->m;
    args->streams = args->streams_end = f->list + f->panel_streams;
    if (next > f->first_row && f->lines_a_row) {
        const int64_t share = min64(f->lines_left, args->m * f->lines_a_row);
        for (int s = 0; s < f->panel_streams; s++)
            f->list[s].budget += share;
        f->lines_left -= share;
        args->streams = f->list;
    }
    if (next < end)
        args->streams_end = list_group(b, p, next, args->streams_end);
    args->copy = f->copy.n && next > f->first_row ? &f->copy : NULL;
    const int64_t packing = args->copy ? STEPS_PER_PREFETCH * f->copy.each : 0;
    pace_prefetches(args, b->plan->kernel, args->m, p.n, p.steps - packing);
}

/* ---- The loops ---- */

inline void mla_gemm_run_group(const struct block *b, struct panel p, struct microkernel_args *args,
                               int64_t i, char *accumulators) {
    const bool last = is_last_chunk(b, p);
    run_microkernel(b, p, args, last && b->write_out == FROM_REGISTERS, i, p.j, accumulators);
    if (last && b->write_out == THROUGH_SCRATCH)
        write_out(b, (struct accumulators){i, p.j, args->m, p.n, accumulators,
                                           b->plan->accumulators_row});
}

/* `args` and `f` are as the panel before left them. */
static void run_panel(const struct block *b, struct panel p, struct range rows, struct range next,
                      struct microkernel_args *args, struct prefetcher *f) {
    const bool prefetches = b->plan->prefetch.streams == NEXT_PANEL_AND_ROWS;
    struct micropanels stored;
    if (f->copy.n)
        mla_gemm_finish_copy(b, p, &f->copy, args);
    else
        mla_gemm_pack_b(b, p, &stored, args);
    args->streams = args->streams_end = NULL;
    if (prefetches)
        start_prefetching(f, b, p, rows, next, args);
    for (int64_t i = rows.begin, m; i < rows.end; i += m) {
        m = rows_of_group(b, i);
        mla_gemm_pack_a(b, p, i, m, args);
        if (prefetches)
            set_streams(f, b, p, i, rows.end, args);
        if (b->writer)
            b->writer->run_group(b, p, args, i, accumulators_of(b, i));
        else
            mla_gemm_run_group(b, p, args, i, accumulators_of(b, i));
    }
}

void mla_gemm_run_columns(struct block *b, struct range next) {
    const struct gemm_kernel *kernel = b->plan->kernel;
    struct microkernel_args args;
    struct prefetcher prefetcher;
    prefetcher.copy.n = 0;
    if (kernel->enter)
        kernel->enter();
    for (struct panel p = panel_at(b, b->steps.begin, b->columns.begin); p.n > 0;
         p = panel_after(b, p)) {
        const struct range rows =
            b->writer && b->writer->rows_of_panel ? b->writer->rows_of_panel(b, p) : b->rows;
        b->place = place_in_sweep(b, p);
        if (b->plan->a.reuse == FOR_ONE_CHUNK)
            b->kept_a_end = b->place ? rows.end : rows.begin;
        if (rows.begin < rows.end)
            run_panel(b, p, rows, next, &args, &prefetcher);
        if (is_last_chunk(b, p) && b->plan->a.reuse == FOR_ALL_PANELS)
            b->kept_a_end = rows.end;
    }
    if (kernel->leave)
        kernel->leave();
}

/* In the narrow method, tiles of one or two rows sum in another order than taller ones. So its
 * tiles have the nearly equal heights that cover all m rows, and no cut leaves a short tile that
 * one thread would not have. */
int64_t mla_gemm_first_row_of(const struct gemm_problem *p, const struct gemm_plan *plan,
                              int64_t tile) {
    const int64_t tiles = div_up(p->m, plan->mr);
    return tile == tiles            ? p->m
           : plan->method == NARROW ? even_share(p->m, 1, tile, tiles).begin
                                    : tile * plan->mr;
}

/* Where the first block of these rows ends. They may be too many for one. */
int64_t mla_gemm_end_of_block(const struct block *b, struct range rows) {
    const int64_t begin = rows.begin, limit = begin + b->plan->mc;
    if (rows.end <= limit || b->plan->method != NARROW)
        return min64(rows.end, limit);
    int64_t tile = 0;
    while (mla_gemm_first_row_of(b->problem, b->plan, tile + 1) <= limit)
        tile++;
    const int64_t end = mla_gemm_first_row_of(b->problem, b->plan, tile);
    return end > begin ? end : limit; /* Only mulacc-check has blocks shorter than a tile. */
}

void mla_gemm_run_block(struct block *b) {
    for (const int64_t end = b->rows.end; b->rows.begin < end; b->rows.begin = b->rows.end) {
        b->rows.end = mla_gemm_end_of_block(b, (struct range){b->rows.begin, end});
        b->kept_a_end = b->rows.begin;
        mla_gemm_run_columns(b, (struct range){0, 0});
    }
}
