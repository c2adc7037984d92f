/* Moves the elements of a tile as they are, in whichever way its strides allow. */
#include "format/kernels/copy.h"
#include "format/kernels/tiles.h"
#include "simd/transpose.h"

/* But for the last, these are estimates from the numbers of instructions. */
enum {
    /* Up to this stride, in elements, picking from whole vectors beats moving elements singly. */
    NEAR = 4,
    /* Transposing a square in registers takes as long as moving this many. */
    SQUARE_COST = 5 * LANES / 2,
    /* Singly, rows shorter than this give way to the columns. */
    SHORT_ROW = 8,
    /* From so many bytes on, memcpy beats a loop of vectors. It was measured on Zen 5. */
    LONG_COPY = 128 * VECTOR_BYTES
};

/* A row has from `each` to twice as many bytes. */
INLINE void copy_short_rows(int each, struct tile_pair p, int64_t n) {
    for (int64_t r = 0; r < p.rows; r++)
        copy_ends(p.to.data + r * p.to.row, p.from.data + r * p.from.row, n, each);
}

INLINE void copy_rows(struct tile_pair p) {
    const int64_t n = p.columns * p.to.column;
    if (n >= 4 && n < 8) {
        copy_short_rows(4, p, n);
    } else if (n >= 8 && n < 16) {
        copy_short_rows(8, p, n);
    } else if (n >= 16 && n <= 32) {
        copy_short_rows(16, p, n);
    } else if (n < VECTOR_BYTES || n > LONG_COPY) {
        for (int64_t r = 0; r < p.rows; r++)
            copy_bytes(p.to.data + r * p.to.row, p.from.data + r * p.from.row, n);
    } else {
        for (int64_t r = 0; r < p.rows; r++)
            copy_vectors(p.to.data + r * p.to.row, p.from.data + r * p.from.row, n);
    }
}

/* Each row of `from` is one element. */
INLINE void fill_rows(int bytes, struct tile_pair p) {
    const int64_t n = p.columns * bytes;
    for (int64_t r = 0; r < p.rows; r++) {
        char *to = p.to.data + r * p.to.row;
        uint32_t code = 0;
        memcpy(&code, p.from.data + r * p.from.row, bytes);
        const uvec codes = (uvec){0} + code, words = bytes == 2 ? codes | codes << 16 : codes;
        if (n < VECTOR_BYTES) {
            const int64_t last = max64(0, p.columns - LANES);
            v_store_codes(8 * bytes, to, bytes, lanes_left(p.columns, 0), codes);
            if (bytes == 2 && last)
                v_store_codes(8 * bytes, to + last * bytes, bytes, LANES, codes);
            continue;
        }
        for (int64_t i = 0; i < n - VECTOR_BYTES; i += VECTOR_BYTES)
            v_store_words(to + i, words);
        v_store_words(to + n - VECTOR_BYTES, words);
    }
}

INLINE vec load_codes(int bytes, const char *from, int count) {
    return bytes == 4 && is_whole(count) ? v_load(from)
                                         : (vec)v_load_codes(8 * bytes, from, bytes, count);
}

/* The elements of `from` are `apart`, and there are at least LANES to a row. No load goes past the
 * last element that it needs. */
INLINE void pick_rows(int bytes, int apart, struct tile_pair p) {
    const ivec wanted = v_lane_numbers() * apart;
    for (int64_t r = 0; r < p.rows; r++)
        for (int64_t column = 0; column < p.columns; column += LANES) {
            const int64_t i = min64(column, p.columns - LANES);
            const char *from = p.from.data + r * p.from.row + i * apart * bytes;
            vec picked = {0};
            UNROLL
            for (int k = 0; k < apart; k++) {
                const int first = (int)min64(k * LANES, (LANES - 1) * (apart - 1));
                const vec part = v_permute(load_codes(bytes, from + first * bytes, LANES),
                                           (wanted - first) & (LANES - 1));
                picked = k ? v_where(v_below((int)div_up(first, apart)), picked, part) : part;
            }
            v_store_codes(8 * bytes, p.to.data + r * p.to.row + i * bytes, bytes, LANES,
                          (uvec)picked);
        }
}

INLINE void move_square(int bytes, struct tile from, int rows, int columns, struct tile to) {
    vec v[LANES];
    UNROLL
    for (int j = 0; j < LANES; j++, from.data += j < columns ? from.column : 0)
        v[j] = load_codes(bytes, from.data, rows);
    v_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++, to.data += i < rows ? to.row : 0)
        if (i < rows)
            v_store_codes(8 * bytes, to.data, bytes, columns, (uvec)v[i]);
}

/* Whether a part of a vector of such elements is loaded and stored about as quickly as all of it.
 */
INLINE bool has_masks(int bytes) { return bytes == 4 || VECTOR_BYTES == 64; }

/* The columns of `from` are dense. The last squares overlap those before them. */
INLINE void transpose(int bytes, bool whole, struct tile_pair p) {
    const int height = whole ? LANES : lanes_left(p.rows, 0);
    const int width = whole ? LANES : lanes_left(p.columns, 0);
    ASSUME(height > 0 && width > 0);
    for (int64_t row = 0; row < p.rows; row += LANES)
        for (int64_t column = 0; column < p.columns; column += LANES) {
            const int64_t i = min64(row, p.rows - height), j = min64(column, p.columns - width);
            move_square(bytes, tile_from(p.from, i, j), height, width, tile_from(p.to, i, j));
        }
}

/* Moves into dense rows with vectors, and returns false if those would not pay. */
INLINE bool move_vectors(int bytes, struct tile_pair p) {
    const bool long_rows = p.columns >= LANES, transposed = p.from.row == bytes;
    if (!p.from.column)
        fill_rows(bytes, p);
    else if (long_rows && p.from.column == 2 * bytes)
        pick_rows(bytes, 2, p);
    else if (long_rows && PIECES > 1 && p.from.column == 3 * bytes)
        pick_rows(bytes, 3, p);
    else if (long_rows && PIECES > 1 && p.from.column == NEAR * bytes)
        pick_rows(bytes, NEAR, p);
    else if (long_rows && transposed && p.rows >= LANES)
        transpose(bytes, true, p);
    else if (has_masks(bytes) && transposed &&
             lanes_left(p.rows, 0) * lanes_left(p.columns, 0) >= SQUARE_COST)
        transpose(bytes, false, p);
    else
        return false;
    return true;
}

INLINE void move_singly(int bytes, struct tile_pair p) {
    enum { AT_ONCE = 4 };
    for (int64_t r = 0; r < p.rows; r++) {
        const char *from = p.from.data + r * p.from.row;
        char *to = p.to.data + r * p.to.row;
        int64_t i = 0;
        for (; i + AT_ONCE <= p.columns; i += AT_ONCE) {
            UNROLL
            for (int j = 0; j < AT_ONCE; j++)
                memcpy(to + (i + j) * p.to.column, from + (i + j) * p.from.column, bytes);
        }
        for (; i < p.columns; i++)
            memcpy(to + i * p.to.column, from + i * p.from.column, bytes);
    }
}

void PER_VARIANT(move)(const struct tile *from, int64_t rows, int64_t columns,
                       const struct tile *to) {
    ASSUME(type_bits(from->type) == type_bits(to->type) && rows > 0 && columns > 0);
    const int64_t bytes = type_bytes(to->type);
    struct tile_pair p = pair_in_order(from, rows, columns, to);
    if (p.from.data == p.to.data)
        return;
    if (p.to.column == bytes && p.from.column == bytes) {
        copy_rows(p);
        return;
    }
    if (p.to.column == bytes &&
        (bytes == 4 ? move_vectors(4, p) : bytes == 2 && move_vectors(2, p)))
        return;
    if (bytes == 1 && p.to.column == 1 && p.from.row == 1 && min64(p.rows, p.columns) >= LANES) {
        transpose(1, true, p);
        return;
    }
    if (p.columns < SHORT_ROW && p.rows > p.columns)
        p = pair_transposed(p);
    if (bytes == 4)
        move_singly(4, p);
    else if (bytes == 2)
        move_singly(2, p);
    else if (bytes == 8)
        move_singly(8, p);
    else
        move_singly(1, p);
}
