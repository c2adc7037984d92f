/* Restates a block so that a pass gets long, contiguous rows: by transposing it, and by joining
 * short rows that follow one another. Neither changes a bit. */
#include "epilogue/kernels/passes.h"
#include "simd/interleave.h"

/* Transposes whole vectors of columns of so few rows that they become dense records. */
INLINE int64_t transpose_to_records(int rows, const char *from, ptrdiff_t from_row, int64_t columns,
                                    char *to) {
    int64_t j = 0;
    for (; j + LANES <= columns; j += LANES) {
        vec field[LONGEST_RECORD];
        UNROLL
        for (int i = 0; i < rows; i++)
            field[i] = v_load(from + i * from_row + j * REAL_BYTES);
        v_store_fields(rows, to + j * rows * REAL_BYTES, field);
    }
    return j;
}

void PER_VARIANT(epilogue_transpose)(const char *from, ptrdiff_t from_row, int64_t rows,
                                     int64_t columns, char *to, ptrdiff_t to_row) {
    int64_t j = 0;
    UNROLL
    for (int length = 2; length <= LONGEST_RECORD; length++)
        if (rows == length && to_row == (ptrdiff_t)length * REAL_BYTES)
            j = transpose_to_records(length, from, from_row, columns, to);
    for (int64_t i = 0; j < columns && i < rows; i += LANES)
        transpose_band(from + i * from_row + j * REAL_BYTES, from_row, (int)min64(LANES, rows - i),
                       columns - j, to + j * to_row + i * REAL_BYTES, to_row, false);
}

/* Rows are joined up to about this many elements, which repays the start of a row in any pass. */
enum { JOINED_LENGTH = 256 };

/* There is room for two of the longest joined rows. */
enum { LONGEST_JOINED = 4 * LANES, REPEATS_BYTES = 2 * LONGEST_JOINED * VECTOR_BYTES };

/* The rows that make one: whole vectors of them, so that the joined row is whole vectors too. */
static int64_t rows_to_join(int64_t n) {
    return LANES *
           max64(1, (uint32_t)min64(JOINED_LENGTH, LONGEST_JOINED * LANES) / LANES / (uint32_t)n);
}

/* Runs the block with its rows joined, and says whether it could. Every operand must be dense, or
 * be the same in each row. It is then repeated. */
static __attribute__((noinline)) bool
run_joined(epilogue_pass *by_rows, const struct epilogue_call *call, const struct accumulators *b) {
    _Alignas(VECTOR_BYTES) char repeats[REPEATS_BYTES];
    struct view view[VIEWS] = {{0}};
    const int64_t together = min64(b->m, rows_to_join(b->n));
    int64_t used = 0;
    for (int i = OUT; i < call->views; i++) {
        const struct view v = call->view[i];
        if (!v.data || (i % OPERANDS < OUT && (i >= ZEROS || call->accumulator != MULACC_S32)))
            continue;
        const int64_t bytes = i / OPERANDS == 1 ? REAL_BYTES : type_bytes(call->type_of[i]);
        const int64_t row = b->n * bytes;
        const ptrdiff_t down = i == SCALES + B ? 0 : v.row, along = i == SCALES + A ? 0 : v.column;
        view[i] = (struct view){v.data + b->i * down + b->j * along, together * down, along};
        if (down ? down != row || along != bytes : along && along != bytes)
            return false;
        if (down || !along)
            continue;
        if (i == OUT || used + together * row > REPEATS_BYTES)
            return false;
        char *const first = memcpy(repeats + used, view[i].data, row);
        for (int64_t done = row; done < together * row; done *= 2)
            memcpy(first + done, first, min64(done, together * row - done));
        view[i].data = first;
        used += round_up(together * row, VECTOR_BYTES);
    }
    struct epilogue_call joined = *call;
    joined.view = view;
    const int64_t rows = b->m / together, left = b->m % together;
    const ptrdiff_t row = together * b->row;
    by_rows(&joined, &(struct accumulators){0, 0, rows, together * b->n, b->data, row});
    if (left)
        by_rows(&joined,
                &(struct accumulators){rows, 0, 1, left * b->n, b->data + rows * row, row});
    return true;
}

/* With fewer rows, joining costs more than the partly filled vectors. An estimate. */
enum { LEAST_JOINED_ROWS = 12 };

static void run_rows(epilogue_pass *by_rows, const struct epilogue_call *call,
                     const struct accumulators *b) {
    const bool joins = b->m >= LEAST_JOINED_ROWS && b->n < LONGEST_JOINED && b->n % LANES &&
                       b->row == b->n * REAL_BYTES;
    if (!joins || !run_joined(by_rows, call, b))
        by_rows(call, b);
}

void PER_VARIANT(epilogue_oriented)(epilogue_pass *by_rows, bool same_type,
                                    const struct epilogue_call *call,
                                    const struct accumulators *block) {
    const struct view *view = call->view;
    const int64_t bytes = type_bytes(call->type_of[OUT]);
    if (view[OUT].column == bytes || view[OUT].row != bytes) {
        run_rows(by_rows, call, block);
        return;
    }

    /* In the transpose of a product, A and B trade places. */
    struct view transposed_view[VIEWS];
    ASSUME(call->views == OPERANDS || call->views == VIEWS);
    for (int part = 0; part < call->views; part += OPERANDS)
        for (int operand = 0; operand < OPERANDS; operand++)
            transposed_view[part + (operand < OUT ? A + B - operand : operand)] =
                view_transposed(view[part + operand]);
    struct epilogue_call transposed_call = *call;
    transposed_call.view = transposed_view;

    enum { TALL = 128, ELEMENTS = 16 * TALL };
    _Alignas(VECTOR_BYTES) real transposed[ELEMENTS];
    const struct accumulators b = *block;
    const bool copies = same_type && is_plain(call->epilogue, view);
    const int64_t tall = min64(TALL, b.m), wide = (uint32_t)ELEMENTS / (uint32_t)tall & -16;
    for (int64_t column = 0; column < b.n; column += wide)
        for (int64_t row = 0; row < b.m; row += tall) {
            const int64_t rows = min64(tall, b.m - row), columns = min64(wide, b.n - column);
            const char *from = b.data + row * b.row + column * REAL_BYTES;
            if (copies) {
                const struct view out = view_at(view[OUT], b.i + row, b.j + column);
                PER_VARIANT(epilogue_transpose)(from, b.row, rows, columns, out.data, out.column);
                continue;
            }
            const struct accumulators part = {b.j + column, b.i + row,          columns,
                                              rows,         (char *)transposed, tall * REAL_BYTES};
            PER_VARIANT(epilogue_transpose)
            (from, b.row, rows, columns, (char *)transposed, part.row);
            run_rows(by_rows, &transposed_call, &part);
        }
}
