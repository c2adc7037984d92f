/* The FMA microkernel of the base kernels. At each step it broadcasts elements of A and multiplies
 * them into vectors of B, so each accumulator is one chain of FMAs in the order of k. */
#include "gemm/kernels/fma_tile.h"

/* Runs the step that is `u` after the cursor's. */
INLINE void step(struct shape s, accumulators acc, const struct cursor *at, int u,
                 ptrdiff_t b_prefetch) {
    const char *b = at->b + u * s.vectors * VECTOR_BYTES;
    const char *prefetched =
        s.lean || __builtin_constant_p(b_prefetch) ? b + b_prefetch : in_register(b + b_prefetch);
    vec column[TILE_VECTORS];
    UNROLL
    for (int j = 0; j < s.vectors; j++) {
        column[j] = load_column(s, b, j);
        if (!s.lean && j * VECTOR_BYTES % CACHE_LINE == 0 &&
            (s.vectors > 1 || s.rows < MAX_TILE_ROWS))
            prefetch_l1(prefetched + j * VECTOR_BYTES);
    }
    UNROLL
    for (int i = 0; i < s.rows; i++)
        add_multiple(s, acc[i], cursor_row(at, i) + u * REAL_BYTES, column);
}

/* The loop that large products live in. With constant strides it needs no address arithmetic, for
 * which a core that issues four instructions a cycle has no slots to spare. Returns the steps that
 * are left. */
INLINE int64_t run_rounds(struct shape s, accumulators acc, struct microkernel_args *args,
                          struct cursor *at, int64_t steps) {
    const ptrdiff_t b_step = (ptrdiff_t)s.vectors * VECTOR_BYTES;
    s.last = b_step - VECTOR_BYTES;
    while (steps >= STEPS_PER_PREFETCH) {
        const char *line = at->b;
        ptrdiff_t pace;
        const int64_t rounds = take_rounds(args, steps, &line, &pace);
        steps -= rounds * STEPS_PER_PREFETCH;
        for (const char *const end = at->b + rounds * STEPS_PER_PREFETCH * b_step; at->b != end;
             line += pace) {
            __asm__("" : "+r"(at->a_row)); /* or GCC keeps each offset in a register */
            prefetch_l2(line);
            UNROLL
            for (int u = 0; u < STEPS_PER_PREFETCH; u++)
                step(s, acc, at, u, PREFETCH_STEPS * b_step);
            cursor_advance(at, s.rows, STEPS_PER_PREFETCH * REAL_BYTES,
                           STEPS_PER_PREFETCH * b_step);
        }
    }
    return steps;
}

/* The same rounds, each of which also packs a step of the tile's columns in the next panel, and
 * prefetches one that the tile below will pack. Returns the steps that it has run. */
INLINE int64_t run_packing_rounds(struct shape s, accumulators acc, struct panel_copy *copy,
                                  struct cursor *at, ptrdiff_t offset) {
    const int64_t rounds = min64(copy->each, copy->steps - copy->done);
    const ptrdiff_t row = copy->from.row, ahead = copy->each * row;
    const char *from = copy->from.data + copy->done * row + offset;
    char *to = copy->to.data + copy->done * NR_BYTES + offset / NR_BYTES * copy->to.column;
    if (offset + NR_BYTES == copy->n * REAL_BYTES)
        copy->done += rounds;
    s.last = NR_BYTES - VECTOR_BYTES;
    for (const char *const end = to + rounds * NR_BYTES; to != end; to += NR_BYTES, from += row) {
        __asm__("" : "+r"(at->a_row));
        UNROLL
        for (int u = 0; u < STEPS_PER_PREFETCH; u++) {
            const ptrdiff_t j = (ptrdiff_t)u * VECTOR_BYTES;
            if (j < NR_BYTES && j % CACHE_LINE == 0)
                prefetch_l2(from + ahead + j);
            if (j < NR_BYTES)
                v_store(to + j, v_load(from + j));
            step(s, acc, at, u, PREFETCH_STEPS * NR_BYTES);
        }
        cursor_advance(at, s.rows, STEPS_PER_PREFETCH * REAL_BYTES, STEPS_PER_PREFETCH * NR_BYTES);
    }
    return rounds * STEPS_PER_PREFETCH;
}

_Static_assert((int)TILE_VECTORS <= STEPS_PER_PREFETCH, "a round packs a vector at each step");

/* How far down a column-major A a narrow tile prefetches. Zen 5. */
enum { LINES_AHEAD_IN_A = 3 };

INLINE void multiply(struct shape s, accumulators acc, struct microkernel_args *args, const char *a,
                     const char *b, ptrdiff_t offset) {
    const ptrdiff_t a_step = args->a_step, b_step = args->b_step, b_prefetch = args->b_prefetch;
    struct cursor at = cursor_at(s.rows, a, args->a_row, b);
    int64_t steps = args->steps;
    const bool in_rounds = !s.lean && s.rows == (s.vectors == TILE_VECTORS ? MR : MAX_TILE_ROWS) &&
                           a_step == REAL_BYTES && b_step == (ptrdiff_t)s.vectors * VECTOR_BYTES &&
                           (s.vectors == 1 || s.last == b_step - VECTOR_BYTES);

    if (in_rounds && s.vectors == TILE_VECTORS && args->copy && offset < args->copy->n * REAL_BYTES)
        steps -= run_packing_rounds(s, acc, args->copy, &at, offset);
    while (!s.lean && args->streams != args->streams_end && steps &&
           (!in_rounds || args->backlog > 0)) {
        const char *line;
        ptrdiff_t pace;
        int64_t count = take_paced(args, steps, &line, &pace);
        for (steps -= count; count; count--, line += pace) {
            prefetch_l2(line);
            step(s, acc, &at, 0, b_prefetch);
            cursor_advance(&at, s.rows, a_step, b_step);
        }
    }
    if (in_rounds)
        steps = run_rounds(s, acc, args, &at, steps);
    /* Each step of a column-major A is another cache line, in a pattern that the hardware does not
     * follow. A narrow tile does too little with one to hide the miss. */
    if (s.rows == MAX_TILE_ROWS && args->a_row == REAL_BYTES)
        for (; steps; steps--) {
            prefetch_l1(at.a[0] + LINES_AHEAD_IN_A * CACHE_LINE);
            step(s, acc, &at, 0, b_prefetch);
            cursor_advance(&at, s.rows, a_step, b_step);
        }
    for (; steps; steps--) {
        step(s, acc, &at, 0, b_prefetch);
        cursor_advance(&at, s.rows, a_step, b_step);
    }
}

INLINE void tile(struct shape s, struct microkernel_args *args, int64_t row, const char *b,
                 ptrdiff_t offset) {
    accumulators acc;
    clear_tile(s, acc);
    if (!s.lean && !args->epilogue.plain && UNLIKELY(args->epilogue.terms == STARTS_FROM_TERM))
        add_term(s, acc, args->epilogue.term, row, offset);
    multiply(s, acc, args, args->a + row * args->a_row, b, offset);
    store_tile(s, acc, args, row, offset);
}

INLINE void rows_of_tiles(int rows, bool lean, struct microkernel_args *args, int64_t row,
                          int64_t end) {
    do
        row_of_tiles(rows, MR, lean, args, row);
    while (rows >= MR && (row += rows) < end);
}

static void rows_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(1, false, args, row, end);
}
static void rows_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(2, false, args, row, end);
}
static void rows_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(3, false, args, row, end);
}
static void rows_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(4, false, args, row, end);
}
static void rows_5(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(5, false, args, row, end);
}
static void rows_6(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(6, false, args, row, end);
}
static void rows_7(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(7, false, args, row, end);
}
static void rows_8(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(8, false, args, row, end);
}

static void lean_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(1, true, args, row, end);
}
static void lean_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(2, true, args, row, end);
}
static void lean_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(3, true, args, row, end);
}
static void lean_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(4, true, args, row, end);
}
static void lean_5(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(5, true, args, row, end);
}
static void lean_6(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(6, true, args, row, end);
}
static void lean_7(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(7, true, args, row, end);
}
static void lean_8(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(8, true, args, row, end);
}

/* Whether there is nothing to prefetch, and no epilogue but alpha and beta. Such tiles have code of
 * their own: when they are short or wait for L2, the tests and idle prefetches cost a quarter. */
INLINE bool is_lean(const struct microkernel_args *args) {
    return !args->b_prefetch && args->streams == args->streams_end &&
           (args->epilogue.plain ||
            (!args->partial && !args->epilogue.clamp &&
             (!args->epilogue.terms ||
              (args->epilogue.terms == 1 && args->epilogue.term->view.column))));
}

#ifdef HALF_WIDTH
microkernel_function HALF_WIDTH(multiply);
#endif

void PER_VARIANT(multiply)(struct microkernel_args *args) {
    static rows_function *const functions[][MAX_TILE_ROWS] = {
        {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6, rows_7, rows_8},
        {lean_1, lean_2, lean_3, lean_4, lean_5, lean_6, lean_7, lean_8}};
    ASSUME(args->m > 0 && args->n >= 0 && args->steps >= 0);
#ifdef HALF_WIDTH
    if (args->n <= LANES / 2) {
        HALF_WIDTH(multiply)(args);
        return;
    }
#endif
    rows_function *const *by_rows = functions[is_lean(args)];
    if (args->n <= NR - LANES)
        split_rows(args, by_rows, MAX_TILE_ROWS);
    else
        split_rows(args, by_rows, MR);
}

_Static_assert((NR & (NR - 1)) == 0 && (int)NR_BYTES <= MAX_NR_BYTES, "as a base kernel's must be");

const struct gemm_kernel PER_VARIANT(gemm) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .type = REAL_TYPE,
    .reproducible = FUSED,
    .speed = 1,
    .mr = MR,
    .nr = NR,
    .k_unit = 1,
    .multiply = PER_VARIANT(multiply),
    .fuses_epilogue = true,
    .direct = &PER_VARIANT(direct),
    .pack_a = PER_VARIANT(pack_a),
    .pack_b = PER_VARIANT(pack_b),
    .is_base = true,
    .bytes = REAL_BYTES,
    .lanes = LANES,
    .thin_mr = MAX_TILE_ROWS,
    .pack_sum = PER_VARIANT(pack_sum),
    .pack_complex = PER_VARIANT(pack_complex),
    .add = PER_VARIANT(add),
    .epilogue = &PER_VARIANT(epilogue),
#if REAL_BITS == 32
    /* Decoding an integer takes longer than widening a float, so it is sooner worth doing only
     * once, into a panel. The first two limits were chosen on Zen 5, and the third on Ice Lake. */
    .few_rows_of_floats = {PER_VARIANT(multiply_stored), SHORT_TILE_ROWS, .few_rows = 48},
    .few_rows_of_codes = {PER_VARIANT(multiply_stored), SHORT_TILE_ROWS, .few_rows = 16},
    .few_rows_of_blocks = {PER_VARIANT(multiply_stored_blocks), SHORT_TILE_ROWS,
                           .few_rows = ISA_FEATURES ? 8 : 0},
    .row_type = ROW_F32,
    .convert_a = PER_VARIANT(convert_a),
    .store_b = PER_VARIANT(store_b),
    .expand = PER_VARIANT(expand),
    .expand_blocks = PER_VARIANT(expand_blocks),
    .round_to_tf32 = PER_VARIANT(round_to_tf32),
    .add_s32 = PER_VARIANT(add_s32),
#endif
};
