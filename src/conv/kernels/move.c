/* Copies blocks of any type and strides into the forms that the kernels read. */
#include "conv/kernels/parts.h"
#include "simd/transpose.h"

static void move_reals(struct view from, int64_t m, int64_t n, char *to, ptrdiff_t to_row) {
    if (from.column == REAL_BYTES) {
        const int64_t whole = (n - 1) & -LANES;
        const vmask last = v_first((int)(n - whole));
        for (; m; m--, from.data += from.row, to += to_row) {
            for (int64_t at = 0; at < whole * REAL_BYTES; at += VECTOR_BYTES)
                v_store(to + at, v_load(from.data + at));
            v_store_part(to + whole * REAL_BYTES, last,
                         v_load_part(from.data + whole * REAL_BYTES, last));
        }
    } else if (from.row == REAL_BYTES) {
        for (int64_t j = 0; j < n; j += LANES)
            transpose_band(from.data + j * from.column, from.column, (int)min64(LANES, n - j), m,
                           to + j * REAL_BYTES, to_row, false);
    } else if (!from.column) {
        for (; m; m--, from.data += from.row, to += to_row)
            for (int64_t j = 0; j < n; j += LANES)
                v_store_part(to + j * REAL_BYTES, v_first((int)min64(LANES, n - j)),
                             v_splat(load_real(from.data)));
    } else {
        for (; m; m--, from.data += from.row, to += to_row)
            for (int64_t j = 0; j < n; j++)
                store_real(to + j * REAL_BYTES, load_real(from.data + j * from.column));
    }
}

#if REAL_BITS == 64
void PER_VARIANT(move)(const struct move *move) {
    move_reals(move->from, move->m, move->n, move->to, move->to_row);
}
#else
#include "format/kernels/values.h"

/* `count` values, and zeros to the end of their last word. */
INLINE void store_as(enum row_type form, char *to, int count, vec x) {
    const int bytes = row_step_bytes(form);
    if (bytes == REAL_BYTES) {
        v_store_part(to, v_first(count), form == ROW_TF32 ? v_to_tf32(x) : x);
        return;
    }
    const uvec codes =
        form == ROW_BF16 ? (uvec)x >> 16 : (uvec)v_to_int(x) & (bytes == 1 ? 0xff : 0xffff);
    _Alignas(VECTOR_BYTES) char words[VECTOR_BYTES];
    char *at = LIKELY(count == LANES) ? to : words;
    if (bytes == 1)
        v_store_8(at, codes);
    else
        v_store_16(at, codes);
    for (int word = 0; count < LANES && word < count * bytes; word += REAL_BYTES)
        memcpy(to + word, words + word, REAL_BYTES);
}

INLINE void convert_as(mulacc_type type, enum row_type form, const struct move *move) {
    const struct move v = *move;
    const vec add = v_splat((float)v.add);
    const int64_t bytes = type_bytes(type), to_bytes = row_step_bytes(form);
    for (int64_t i = 0; i < v.m; i++) {
        const char *from = v.from.data + i * v.from.row;
        char *to = v.to + i * v.to_row;
        int64_t j = 0;
        for (; v.from.column == bytes && j + LANES <= v.n; j += LANES) {
            const vec x = v_load_as(type, from + j * bytes, bytes, LANES);
            store_as(form, to + j * to_bytes, LANES, is_integer(type) ? x + add : x);
        }
        for (; j < v.n; j += LANES) {
            const vec x =
                v_load_as(type, from + j * v.from.column, v.from.column, lanes_left(v.n, j));
            store_as(form, to + j * to_bytes, lanes_left(v.n, j), is_integer(type) ? x + add : x);
        }
    }
}

INLINE void convert_from(mulacc_type type, const struct move *move) {
    if (move->form == ROW_F32)
        convert_as(type, ROW_F32, move);
    else if (move->form == ROW_TF32 && type == MULACC_F32)
        convert_as(type, ROW_TF32, move);
    else if (move->form == ROW_BF16 && !is_integer(type))
        convert_as(type, ROW_BF16, move);
    else if (move->form == ROW_S16 && type_bits(type) != 16)
        convert_as(type, ROW_S16, move);
    else if (type_bits(type) != 16)
        convert_as(type, ROW_U8, move);
}

static void convert(const struct move *move) {
    if (move->type == MULACC_BF16)
        convert_from(MULACC_BF16, move);
    else if (move->type == MULACC_F16)
        convert_from(MULACC_F16, move);
    else if (move->type == MULACC_S8)
        convert_from(MULACC_S8, move);
    else if (move->type == MULACC_U8)
        convert_from(MULACC_U8, move);
    else
        convert_from(MULACC_F32, move);
}

/* The columns are contiguous: widens a few of them, transposes those, and brings them to the form.
 */
static void convert_turned(const struct move *move) {
    enum { HEIGHT = 64 };
    _Alignas(VECTOR_BYTES) float columns[LANES][HEIGHT], rows[HEIGHT][LANES];
    const struct view wide = {(char *)columns, REAL_BYTES, sizeof columns[0]};
    for (int64_t i = 0; i < move->m; i += HEIGHT)
        for (int64_t j = 0; j < move->n; j += LANES) {
            const int64_t m = min64(HEIGHT, move->m - i), n = lanes_left(move->n, j);
            char *to = move->to + i * move->to_row + j * row_step_bytes(move->form);
            convert(&(struct move){view_transposed(view_at(move->from, i, j)), move->type, n, m,
                                   wide.data, wide.column, ROW_F32, move->add});
            if (move->form == ROW_F32) {
                move_reals(wide, m, n, to, move->to_row);
                continue;
            }
            move_reals(wide, m, n, (char *)rows, sizeof rows[0]);
            convert(&(struct move){{(char *)rows, sizeof rows[0], REAL_BYTES},
                                   MULACC_F32,
                                   m,
                                   n,
                                   to,
                                   move->to_row,
                                   move->form,
                                   0});
        }
}

enum { SHORT_ROW = 4 };

static void widen_short(const struct move *move) {
    const struct move v = *move;
    const int flip = v.type == MULACC_S8 ? 128 : 0;
    for (int64_t i = 0; i < v.m; i++) {
        int16_t *to = (int16_t *)(v.to + i * v.to_row);
        to[(v.n - 1) | 1] = 0;
        for (int64_t j = 0; j < v.n; j++)
            to[j] = (int16_t)(((uint8_t)*view_at(v.from, i, j).data ^ flip) - flip + v.add);
    }
}

/* Codes that keep their width need no vectors, which for a pixel of three would be nearly empty. */
INLINE void copy_short_rows(int bytes, int n, const struct move *move) {
    const struct move v = *move;
    const uint64_t flip = v.add ? 0x8080808080808080 : 0;
    for (int64_t i = 0; i < v.m; i++) {
        uint64_t codes = 0;
        UNROLL
        for (int j = 0; j < n; j++) {
            uint16_t code = 0;
            memcpy(&code, view_at(v.from, i, j).data, bytes);
            codes |= (uint64_t)code << 8 * bytes * j;
        }
        codes ^= flip;
        memcpy(v.to + i * v.to_row, &codes, round_up(n * bytes, REAL_BYTES));
    }
}

INLINE void copy_short(int bytes, const struct move *move) {
    UNROLL
    for (int n = 1; n <= SHORT_ROW; n++)
        if (move->n == n)
            copy_short_rows(bytes, n, move);
}

void PER_VARIANT(move)(const struct move *move) {
    const int64_t bytes = type_bytes(move->type), to_bytes = row_step_bytes(move->form);
    struct move v = *move;
    if (v.from.column == bytes && v.from.row == v.n * bytes && v.to_row == v.n * to_bytes) {
        v.n *= v.m;
        v.m = 1;
    }
    if (bytes == REAL_BYTES && v.form == ROW_F32)
        move_reals(v.from, v.m, v.n, v.to, v.to_row);
    else if (v.n <= SHORT_ROW && bytes == 2 && v.form == ROW_BF16)
        copy_short(2, &v);
    else if (v.n <= SHORT_ROW && bytes == 1 && to_bytes == 1)
        copy_short(1, &v);
    else if (v.n <= SHORT_ROW && bytes == 1 && v.form == ROW_S16)
        widen_short(&v);
    else if (v.from.column != bytes && v.from.row == bytes)
        convert_turned(&v);
    else
        convert(&v);
}
#endif
