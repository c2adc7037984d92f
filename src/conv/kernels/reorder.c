/* Copies blocks of any type and strides into the forms that the kernels read. */
#include "conv/kernels/parts.h"
#include "simd/transpose.h"

static void copy_reals(struct view from, int64_t m, int64_t n, char *to, ptrdiff_t to_row) {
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
void PER_VARIANT(conv_reorder)(const struct reorder_args *args) {
    copy_reals(args->from, args->m, args->n, args->to, args->to_row);
}
#else
#include "format/kernels/values.h"

/* Stores `count` values, and zeros to the end of their last word. */
INLINE void store_as(enum input_form form, char *to, int count, vec x) {
    const int bytes = form_bytes(form);
    if (form == FORM_F32 || form == FORM_TF32) {
        v_store_part(to, v_first(count), form == FORM_TF32 ? v_to_tf32(x) : x);
        return;
    }
    const uvec codes =
        form == FORM_BF16 ? (uvec)x >> 16 : (uvec)v_to_int(x) & (bytes == 1 ? 0xff : 0xffff);
    _Alignas(VECTOR_BYTES) char words[VECTOR_BYTES];
    char *at = LIKELY(count == LANES) ? to : words;
    if (bytes == 1)
        v_store_8(at, codes);
    else
        v_store_16(at, codes);
    for (int word = 0; count < LANES && word < count * bytes; word += REAL_BYTES)
        memcpy(to + word, words + word, REAL_BYTES);
}

INLINE void convert_as(mulacc_type type, enum input_form form, const struct reorder_args *args) {
    const struct reorder_args v = *args;
    const vec add = v_splat((float)v.add);
    const int64_t bytes = type_bytes(type), to_bytes = form_bytes(form);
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

INLINE void convert_from(mulacc_type type, const struct reorder_args *args) {
    if (args->form == FORM_F32)
        convert_as(type, FORM_F32, args);
    else if (args->form == FORM_TF32 && type == MULACC_F32)
        convert_as(type, FORM_TF32, args);
    else if (args->form == FORM_BF16 && !is_integer(type))
        convert_as(type, FORM_BF16, args);
    else if (args->form == FORM_S16 && type_bits(type) != 16)
        convert_as(type, FORM_S16, args);
    else if (type_bits(type) != 16)
        convert_as(type, FORM_U8, args);
}

static void convert(const struct reorder_args *args) {
    if (args->type == MULACC_BF16)
        convert_from(MULACC_BF16, args);
    else if (args->type == MULACC_F16)
        convert_from(MULACC_F16, args);
    else if (args->type == MULACC_S8)
        convert_from(MULACC_S8, args);
    else if (args->type == MULACC_U8)
        convert_from(MULACC_U8, args);
    else
        convert_from(MULACC_F32, args);
}

/* For contiguous columns, this widens a few of them, transposes those, and brings them to the form.
 */
static void convert_transposed(const struct reorder_args *args) {
    enum { HEIGHT = 64 };
    _Alignas(VECTOR_BYTES) float columns[LANES][HEIGHT], rows[HEIGHT][LANES];
    const struct view wide = {(char *)columns, REAL_BYTES, sizeof columns[0]};
    for (int64_t i = 0; i < args->m; i += HEIGHT)
        for (int64_t j = 0; j < args->n; j += LANES) {
            const int64_t m = min64(HEIGHT, args->m - i), n = lanes_left(args->n, j);
            char *to = args->to + i * args->to_row + j * form_bytes(args->form);
            convert(&(struct reorder_args){view_transposed(view_at(args->from, i, j)), args->type,
                                           n, m, wide.data, wide.column, FORM_F32, args->add});
            if (args->form == FORM_F32) {
                copy_reals(wide, m, n, to, args->to_row);
                continue;
            }
            copy_reals(wide, m, n, (char *)rows, sizeof rows[0]);
            convert(&(struct reorder_args){{(char *)rows, sizeof rows[0], REAL_BYTES},
                                           MULACC_F32,
                                           m,
                                           n,
                                           to,
                                           args->to_row,
                                           args->form,
                                           0});
        }
}

enum { SHORT_ROW = 4 };

static void widen_short(const struct reorder_args *args) {
    const struct reorder_args v = *args;
    const int flip = v.type == MULACC_S8 ? 128 : 0;
    for (int64_t i = 0; i < v.m; i++) {
        int16_t *to = (int16_t *)(v.to + i * v.to_row);
        to[(v.n - 1) | 1] = 0;
        for (int64_t j = 0; j < v.n; j++)
            to[j] = (int16_t)(((uint8_t)*view_at(v.from, i, j).data ^ flip) - flip + v.add);
    }
}

/* Codes that keep their width need no vectors, which for a pixel of three would be nearly empty. */
INLINE void copy_short_rows(int bytes, int n, const struct reorder_args *args) {
    const struct reorder_args v = *args;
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

INLINE void copy_short(int bytes, const struct reorder_args *args) {
    UNROLL
    for (int n = 1; n <= SHORT_ROW; n++)
        if (args->n == n)
            copy_short_rows(bytes, n, args);
}

void PER_VARIANT(conv_reorder)(const struct reorder_args *args) {
    ASSUME(is_byte(args->type) || type_bits(args->type) == 16 || type_bits(args->type) == 32);
    const int64_t bytes = type_bytes(args->type), to_bytes = form_bytes(args->form);
    struct reorder_args v = *args;
    if (v.from.column == bytes && v.from.row == v.n * bytes && v.to_row == v.n * to_bytes) {
        v.n *= v.m;
        v.m = 1;
    }
    if (bytes == REAL_BYTES && v.form == FORM_F32)
        copy_reals(v.from, v.m, v.n, v.to, v.to_row);
    else if (v.n <= SHORT_ROW && bytes == 2 && v.form == FORM_BF16)
        copy_short(2, &v);
    else if (v.n <= SHORT_ROW && bytes == 1 && to_bytes == 1)
        copy_short(1, &v);
    else if (v.n <= SHORT_ROW && bytes == 1 && v.form == FORM_S16)
        widen_short(&v);
    else if (v.from.column != bytes && v.from.row == bytes)
        convert_transposed(&v);
    else
        convert(&v);
}
#endif
