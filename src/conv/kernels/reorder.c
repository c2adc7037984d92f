/* Copies blocks of any type and strides into the forms that the kernels read. */
#include "conv/kernels/parts.h"
#include "simd/transpose.h"

void PER_VARIANT(conv_copy)(struct view from, int64_t m, int64_t n, char *to, ptrdiff_t to_row) {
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

static void copy_lines(const struct reorder_args *args) {
    struct view from = args->from;
    for (int64_t line = 0; line < args->lines; line++, from.data += args->from_line)
        PER_VARIANT(conv_copy)
    (from, args->m, args->n, args->to + line * args->to_line, args->to_row);
}

/* Makes one row of rows that follow each other on both sides. */
INLINE struct reorder_args joined(struct reorder_args v, int64_t bytes, int64_t to_bytes) {
    if (v.from.column == bytes && v.from.row == v.n * bytes && v.to_row == v.n * to_bytes) {
        v.n *= v.m;
        v.m = 1;
    }
    return v;
}

#if REAL_BITS == 64
void PER_VARIANT(conv_reorder)(const struct reorder_args *args) {
    const struct reorder_args v = joined(*args, REAL_BYTES, REAL_BYTES);
    copy_lines(&v);
}
#else
#include "format/kernels/values.h"

/* Returns the codes of a form that is narrower than a lane. */
INLINE uvec codes_in(enum input_form form, vec x) {
    if (form == FORM_BF16)
        return (uvec)x >> 16;
    return (uvec)v_to_int(x) & (form == FORM_S16 ? 0xffff : 0xff);
}

/* Stores `count` values, and zeros to the end of their last word. */
INLINE void store_as(enum input_form form, char *to, int count, vec x) {
    const int bytes = form_bytes(form), depth = REAL_BYTES / bytes;
    if (depth == 1)
        v_store_part(to, v_first(count), form == FORM_TF32 ? v_to_tf32(x) : x);
    else
        v_store_codes(8 * bytes, to, bytes, (count + depth - 1) & -depth, codes_in(form, x));
}

INLINE vec load_moved(mulacc_type type, const char *from, ptrdiff_t stride, int count, vec add) {
    const vec x = v_load_as(type, from, stride, count);
    return is_integer(type) ? x + add : x;
}

INLINE void convert_as(mulacc_type type, enum input_form form, const struct reorder_args *args) {
    const int64_t bytes = type_bytes(type), to_bytes = form_bytes(form);
    const struct reorder_args v = joined(*args, bytes, to_bytes);
    const vec add = v_splat((float)v.add);
    for (int64_t line = 0; line < v.lines; line++)
        for (int64_t i = 0; i < v.m; i++) {
            const char *from = v.from.data + line * v.from_line + i * v.from.row;
            char *to = v.to + line * v.to_line + i * v.to_row;
            int64_t j = 0;
            for (; v.from.column == bytes && j + LANES <= v.n; j += LANES)
                store_as(form, to + j * to_bytes, LANES,
                         load_moved(type, from + j * bytes, bytes, LANES, add));
            for (; j < v.n; j += LANES)
                store_as(form, to + j * to_bytes, lanes_left(v.n, j),
                         load_moved(type, from + j * v.from.column, v.from.column,
                                    lanes_left(v.n, j), add));
        }
}

/* The columns are contiguous. This makes a row of words from each one, two or four of them. */
INLINE void columns_as(mulacc_type type, enum input_form form, const struct reorder_args *args) {
    const struct reorder_args v = *args;
    const int64_t bytes = type_bytes(type);
    const int depth = REAL_BYTES / form_bytes(form);
    const vec add = v_splat((float)v.add);
    char *to = v.to;
    for (int64_t j = 0; j < v.n; j += depth, to += v.to_row)
        for (int64_t i = 0; i < v.m; i += LANES) {
            uvec words = {0};
            UNROLL
            for (int d = 0; d < depth; d++)
                if (!d || j + d < v.n)
                    words |= codes_in(form, load_moved(type, view_at(v.from, i, j + d).data, bytes,
                                                       lanes_left(v.m, i), add))
                             << d * 32 / depth;
            v_store_words(to + i * REAL_BYTES, words);
        }
}

INLINE void convert_from(mulacc_type type, const struct reorder_args *args) {
    if (args->form == FORM_F32 && type != MULACC_F32)
        convert_as(type, FORM_F32, args);
    else if (type == MULACC_F32)
        convert_as(type, FORM_TF32, args);
    else if (is_integer(type))
        convert_as(type, FORM_S16, args);
}

/* For a form that is wider than the type, or rounds it. */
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

static void columns_to_words(const struct reorder_args *args) {
    if (args->form == FORM_BF16)
        columns_as(MULACC_BF16, FORM_BF16, args);
    else if (args->form != FORM_S16) /* The low byte is the same for either sign. */
        columns_as(MULACC_U8, FORM_U8, args);
    else if (args->type == MULACC_S8)
        columns_as(MULACC_S8, FORM_S16, args);
    else
        columns_as(MULACC_U8, FORM_S16, args);
}

/* For contiguous columns, this brings a few of them to the form, and transposes those as words. */
static void convert_transposed(const struct reorder_args *args) {
    enum { HEIGHT = 128 };
    _Alignas(VECTOR_BYTES) float buffer[(HEIGHT + 1) * LANES];
    const int64_t to_bytes = form_bytes(args->form), depth = REAL_BYTES / to_bytes;
    const int64_t height = min64(HEIGHT, args->m), width = HEIGHT / height * LANES * depth;
    for (int64_t line = 0; line < args->lines; line++)
        for (int64_t i = 0; i < args->m; i += height)
            for (int64_t j = 0; j < args->n; j += width) {
                const int64_t m = min64(height, args->m - i), n = min64(width, args->n - j);
                struct reorder_args part = {view_at(args->from, i, j),
                                            args->type,
                                            m,
                                            n,
                                            (char *)buffer,
                                            m * REAL_BYTES,
                                            args->form,
                                            args->add,
                                            .lines = 1};
                part.from.data += line * args->from_line;
                if (depth > 1) {
                    columns_to_words(&part);
                } else {
                    part.from = view_transposed(part.from);
                    part.m = n;
                    part.n = m;
                    convert(&part);
                }
                PER_VARIANT(conv_copy)
                ((struct view){part.to, REAL_BYTES, part.to_row}, m,
                 (n * to_bytes + REAL_BYTES - 1) / REAL_BYTES,
                 args->to + line * args->to_line + i * args->to_row + j * to_bytes, args->to_row);
            }
}

/* ---- Codes that keep their width. To move a byte by 128 is to flip its top bit. ---- */

INLINE void gather_codes(int bytes, const struct reorder_args *v, const char *from, int64_t n,
                         char *to, uint32_t flip) {
    for (int64_t j = 0; j < n; to += REAL_BYTES) {
        uint32_t word = 0;
        UNROLL
        for (int at = 0; at < REAL_BYTES; at += bytes, j++) {
            uint16_t code = 0;
            if (j < n)
                memcpy(&code, from + j * v->from.column, bytes);
            word |= (uint32_t)code << 8 * at;
        }
        word ^= flip;
        memcpy(to, &word, sizeof word);
    }
}

/* Copies contiguous rows of a constant size under a word. */
INLINE void copy_tiny_rows(int bytes, const char *from, ptrdiff_t from_row, int64_t rows, char *to,
                           ptrdiff_t to_row, uint32_t flip) {
    for (; rows; rows--, from += from_row, to += to_row) {
        uint16_t pair = 0;
        memcpy(&pair, from, bytes & 2);
        const uint32_t word =
            (pair | (bytes & 1 ? (uint32_t)(uint8_t)from[bytes - 1] << 8 * (bytes - 1) : 0)) ^ flip;
        memcpy(to, &word, sizeof word);
    }
}

/* Copies a contiguous row of at least a word. A last part of a word comes from the one that ends
 * with the row. */
INLINE void copy_row(const char *from, int64_t bytes, char *to, uint32_t flip) {
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        v_store_words(to + at, v_load_words(from + at) ^ flip);
    if (at + REAL_BYTES <= bytes) {
        const vmask mask = v_first((int)((uint64_t)(bytes - at) / REAL_BYTES));
        v_store_part(to + at, mask, (vec)((uvec)v_load_part(from + at, mask) ^ flip));
    }
    if (bytes & 3) {
        uint32_t word;
        memcpy(&word, from + bytes - REAL_BYTES, sizeof word);
        word = word >> 8 * (-bytes & 3) ^ flip;
        memcpy(to + (bytes & -REAL_BYTES), &word, sizeof word);
    }
}

/* Short rows that follow each other, such as pixels of three colours, are spread to whole words
 * several to a vector. Each word takes its bytes from two adjacent ones. */
struct spread {
    int rows; /* in a vector, or 0 if the rows are not so */
    ivec word;
    uvec shift, keep;
};

INLINE struct spread spread_of(const struct reorder_args *v, int64_t element) {
    const int64_t bytes = v->n * element, words = (bytes + REAL_BYTES - 1) / REAL_BYTES;
    if (v->from.column != element || v->from.row != bytes || v->to_row != words * REAL_BYTES ||
        2 * words > LANES || v->m < LANES)
        return (struct spread){0};
    const ivec row = v_to_int((v_to_float(v_lane_numbers()) + 0.5F) / (float)words);
    const ivec within = (v_lane_numbers() - row * (int32_t)words) * REAL_BYTES,
               at = row * (int32_t)bytes + within;
    const ivec is_last = within + REAL_BYTES > (int32_t)bytes;
    return (struct spread){(int)(LANES / words), at >> 2, (uvec)(at & 3) * 8,
                           ~(uvec){0} >> ((uvec)is_last & 8 * (uint32_t)(-bytes & 3))};
}

INLINE vec spread_vector(const struct spread *s, vec codes, uint32_t flip) {
    const uvec low = (uvec)v_permute(codes, s->word & (LANES - 1)) >> s->shift,
               high = (uvec)v_permute(codes, (s->word + 1) & (LANES - 1)) << (24 - s->shift);
    return (vec)(((low | high << 8) & s->keep) ^ flip);
}

/* Spreads the rows of a line whose bytes lie in whole words of it. Returns how many those are. */
INLINE int64_t spread_rows(const struct spread *s, const struct reorder_args *v, const char *from,
                           char *to, uint32_t flip) {
    const int64_t bytes = v->m * v->from.row & -REAL_BYTES;
    int64_t rows = v->m;
    while (rows * v->from.row > bytes)
        rows--;
    /* Whole vectors need no masks, whose loads the hardware does not prefetch. Each store's spare
     * lanes are written again by the next. */
    int64_t i = 0;
    for (const int64_t last = rows - div_up(VECTOR_BYTES, v->from.row); i <= last; i += s->rows)
        v_store(to + i * v->to_row, spread_vector(s, v_load(from + i * v->from.row), flip));
    for (; i < rows; i += s->rows) {
        const int64_t at = i * v->from.row, words = min64(LANES, (bytes - at) / REAL_BYTES);
        const int64_t count = min64(s->rows, rows - i);
        if (words * REAL_BYTES < count * v->from.row)
            return i;
        const vec codes = v_load_part(from + at, v_first((int)words));
        v_store_part(to + i * v->to_row, v_first((int)(count * v->to_row / REAL_BYTES)),
                     spread_vector(s, codes, flip));
    }
    return rows;
}

INLINE void copy_codes(int element, const struct reorder_args *args) {
    const struct reorder_args v = joined(*args, element, element);
    const uint32_t flip = v.add ? 0x80808080 : 0;
    const bool is_contiguous = v.from.column == element;
    const int64_t bytes = v.n * element;
    const struct spread spread = spread_of(&v, element);
    for (int64_t line = 0; line < v.lines; line++) {
        const char *from = v.from.data + line * v.from_line;
        char *to = v.to + line * v.to_line;
        const int64_t done = spread.rows ? spread_rows(&spread, &v, from, to, flip) : 0;
        from += done * v.from.row;
        to += done * v.to_row;
        UNROLL
        for (int tiny = element; tiny < REAL_BYTES; tiny += element)
            if (is_contiguous && bytes == tiny)
                copy_tiny_rows(tiny, from, v.from.row, v.m - done, to, v.to_row, flip);
        for (int64_t i = done; is_contiguous && bytes >= REAL_BYTES && i < v.m;
             i++, from += v.from.row, to += v.to_row)
            copy_row(from, bytes, to, flip);
        for (int64_t i = done; !is_contiguous && i < v.m; i++, from += v.from.row, to += v.to_row)
            gather_codes(element, &v, from, v.n, to, flip);
    }
}

/* Short lines that follow each other in contiguous columns, as a filter's taps do, are transposed
 * as one. Their rows are then dealt out. */
static void transpose_short_lines(const struct reorder_args *args) {
    enum { ROWS = 128 };
    _Alignas(VECTOR_BYTES) float rows[ROWS][LANES];
    const struct reorder_args v = *args;
    const int64_t together = ROWS / v.m;
    for (int64_t j = 0; j < v.n; j += LANES)
        for (int64_t first = 0; first < v.lines; first += together) {
            const int64_t lines = min64(together, v.lines - first);
            const struct reorder_args joint = {view_at(v.from, first * v.m, j),
                                               v.type,
                                               lines * v.m,
                                               lanes_left(v.n, j),
                                               (char *)rows,
                                               sizeof rows[0],
                                               v.form,
                                               v.add,
                                               .lines = 1};
            if (v.type == MULACC_F32 && v.form == FORM_F32)
                copy_lines(&joint);
            else
                convert_transposed(&joint);
            const vmask mask = v_first(lanes_left(v.n, j));
            char *to = v.to + first * v.to_line + j * REAL_BYTES;
            for (int64_t line = 0; line < lines; line++, to += v.to_line)
                for (int64_t i = 0; i < v.m; i++)
                    v_store_part(to + i * v.to_row, mask, v_load_part(rows[line * v.m + i], mask));
        }
}

void PER_VARIANT(conv_reorder)(const struct reorder_args *args) {
    ASSUME(is_byte(args->type) || type_bits(args->type) == 16 || type_bits(args->type) == 32);
    const int64_t bytes = type_bytes(args->type), to_bytes = form_bytes(args->form);
    const bool transposes = args->from.column != bytes && args->from.row == bytes;
    if (transposes && to_bytes == REAL_BYTES && args->m < LANES && args->lines > 1 &&
        args->from_line == args->m * bytes) {
        transpose_short_lines(args);
    } else if (bytes == REAL_BYTES && args->form == FORM_F32) {
        const struct reorder_args v = joined(*args, REAL_BYTES, REAL_BYTES);
        copy_lines(&v);
    } else if (transposes) {
        convert_transposed(args);
    } else if (bytes == 1 && to_bytes == 1) {
        copy_codes(1, args);
    } else if (args->form == FORM_BF16) {
        copy_codes(2, args);
    } else {
        convert(args);
    }
}
#endif
