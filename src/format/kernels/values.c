/* Reads and writes runs of any type as f32 values. */
#include "format/kernels/values.h"

#include "format/kernels/fp8.h"

/* Returns the scales or zero points of `count` elements from i on. Spare lanes get `spare`. */
static vec entries(const struct line *line, int shift, int64_t i, int count, float spare) {
    const char *from = line->data + (i >> shift) * line->stride;
    const bool same = shift || !line->stride;
    const int distinct = same ? 1 : count;
    const vec v = line->type == MULACC_F32  ? v_load_as(MULACC_F32, from, line->stride, distinct)
                  : line->type == MULACC_S8 ? v_load_as(MULACC_S8, from, line->stride, distinct)
                  : line->type == MULACC_U8 ? v_load_as(MULACC_U8, from, line->stride, distinct)
                                            : v_load_as(MULACC_S32, from, line->stride, distinct);
    if (same)
        return v_splat(v[0]);
    return count == LANES ? v : v_select(v == 0, v_splat(spare), v);
}

/* A scale and a zero point, which are fetched again only where they can change. */
struct affine {
    vec scale, zero;
    int64_t scale_mask, zero_mask; /* they change where i & mask is 0 */
};

INLINE struct affine affine_of(const struct run *run) {
    const int64_t group = (INT64_C(1) << run->group_shift) - 1;
    return (struct affine){v_splat(1), v_splat(0), run->scale.stride ? group : -1,
                           run->zero.stride ? group : -1};
}

INLINE void affine_move(struct affine *a, const struct run *run, int64_t i, int count) {
    if (!(i & a->scale_mask) && run->scale.data) {
        const char *from = run->scale.data + (i >> run->group_shift) * run->scale.stride;
        if (run->group_shift)
            a->scale = v_splat(load_real(from));
        else if (run->scale.stride == REAL_BYTES && count == LANES)
            a->scale = v_load(from);
        else
            a->scale = entries(&run->scale, 0, i, count, 1);
    }
    if (!(i & a->zero_mask) && run->zero.data)
        a->zero = entries(&run->zero, run->group_shift, i, count, 0);
}

/* Whether each element has its own entries, in dense f32. */
INLINE bool has_dense_entries(const struct run *run) {
    return !run->group_shift && run->scale.stride == REAL_BYTES &&
           (!run->zero.data || (run->zero.type == MULACC_F32 && run->zero.stride == REAL_BYTES));
}

/* For loops over whole vectors. This one starts a stretch at element i, and returns its end. Within
 * that, the next one is all that it takes to keep the entries right. */
INLINE int64_t affine_stretch(struct affine *a, const struct run *run, bool dense, int64_t i,
                              int64_t whole) {
    if (dense)
        return whole;
    affine_move(a, run, i, LANES);
    if (!run->scale.stride && !run->zero.stride)
        return whole;
    return min64(whole, i + max64(LANES, INT64_C(1) << run->group_shift));
}

INLINE void affine_step(struct affine *a, const struct run *run, bool dense, int64_t i) {
    if (dense)
        a->scale = v_load(run->scale.data + i * REAL_BYTES);
    if (dense && run->zero.data)
        a->zero = v_load(run->zero.data + i * REAL_BYTES);
}

INLINE void read_as(mulacc_type type, const struct run *from, int64_t n, float *to) {
    const struct run run = *from;
    const ptrdiff_t stride = run.codes.stride;
    struct affine affine = affine_of(&run);
    int64_t i = 0;
    if (!is_integer(type) && stride == type_bytes(type))
        for (; i + LANES <= n; i += LANES)
            v_store(to + i, v_load_as(type, run.codes.data + i * type_bytes(type), stride, LANES));
    if (is_integer(type) && type_bits(type) <= 8 && stride == 1 && !run.table) {
        const bool dense = has_dense_entries(&run);
        while (i + LANES <= n)
            for (int64_t end = affine_stretch(&affine, &run, dense, i, n & -LANES); i < end;
                 i += LANES) {
                affine_step(&affine, &run, dense, i);
                const vec v = v_load_as(type, address_after(run.codes.data, type, i), 1, LANES);
                v_store(to + i, (v - affine.zero) * affine.scale);
            }
    }
    for (; i < n; i += LANES) {
        const int count = lanes_left(n, i);
        const char *at = address_after(run.codes.data, type, i * stride);
        vec v;
        if (type_bits(type) == 4 && run.codes.first_bit) {
            const uvec bytes = v_load_codes(8, at, stride / 2, count);
            v = v_to_float(is_unsigned(type) ? (ivec)bytes >> 4 : v_field(bytes, 4, 4));
        } else {
            v = v_load_as(type, at, stride, count);
        }
        if (takes_table(type) && run.table) {
            const struct table table = v_table(run.table);
            v = v_look_up(&table, (uvec)v_to_int(v));
        }
        if (is_integer(type)) {
            affine_move(&affine, &run, i, count);
            v = (v - affine.zero) * affine.scale;
        }
        v_store(to + i, v);
    }
}

INLINE void read_fp8(mulacc_type type, const struct run *from, int64_t n, float *to) {
    const struct run run = *from;
    struct affine affine = affine_of(&run);
    for (int64_t i = 0; i < n; i += LANES) {
        const int count = lanes_left(n, i);
        const uvec codes =
            v_load_codes(8, run.codes.data + i * run.codes.stride, run.codes.stride, count);
        affine_move(&affine, &run, i, count);
        v_store(to + i, v_from_fp8(type, codes) * affine.scale);
    }
}

void PER_VARIANT(read_f64)(const struct line *from, int64_t n, bool for_narrower, float *to) {
    const struct line line = *from;
    for (int64_t i = 0; i < n; i += LANES) {
        const char *at = line.data + i * line.stride;
        double gathered[LANES];
        if (UNLIKELY(line.stride != sizeof(double) || i + LANES > n)) {
            memset(gathered, 0, sizeof gathered);
            for (int lane = 0; lane < lanes_left(n, i); lane++)
                memcpy(&gathered[lane], at + lane * line.stride, sizeof(double));
            at = (const char *)gathered;
        }
        v_store(to + i, v_load_f64(at, for_narrower));
    }
}

void PER_VARIANT(read)(const struct run *from, int64_t n, float *to) {
    switch (from->codes.type) {
    case MULACC_F64:
        PER_VARIANT(read_f64)(&from->codes, n, false, to);
        break;
    case MULACC_BF16:
        read_as(MULACC_BF16, from, n, to);
        break;
    case MULACC_F16:
        read_as(MULACC_F16, from, n, to);
        break;
    case MULACC_S8:
        read_as(MULACC_S8, from, n, to);
        break;
    case MULACC_U8:
        read_as(MULACC_U8, from, n, to);
        break;
    case MULACC_S4:
        read_as(MULACC_S4, from, n, to);
        break;
    case MULACC_U4:
        read_as(MULACC_U4, from, n, to);
        break;
    case MULACC_E4M3:
        read_fp8(MULACC_E4M3, from, n, to);
        break;
    case MULACC_E5M2:
        read_fp8(MULACC_E5M2, from, n, to);
        break;
    case MULACC_S32:
        read_as(MULACC_S32, from, n, to);
        break;
    case MULACC_F32:
    case MULACC_TF32:
        read_as(MULACC_F32, from, n, to);
        break;
    default:
        ASSUME(false);
    }
}

/* Returns the index of the table's nearest entry. Of two that are as near, the first wins. */
static uvec nearest_entry(const float *table, vec x) {
    uvec best = {0};
    vec least = v_abs(x - table[0]);
    for (uint32_t i = 1; i < TABLE_ENTRIES; i++) {
        const vec distance = v_abs(x - table[i]);
        best = v_choose(distance < least, (uvec){0} + i, best);
        least = v_min(distance, least);
    }
    return best;
}

INLINE void write_floats(mulacc_type type, const float *from, int64_t n, struct line to) {
    const int64_t bytes = type_bytes(type);
    int64_t i = 0;
    if (to.stride == bytes)
        for (; i + LANES <= n; i += LANES)
            v_store_codes(type_bits(type), to.data + i * bytes, bytes, LANES,
                          encode(type, v_load(from + i)));
    for (; i < n; i += LANES)
        v_store_codes(type_bits(type), to.data + i * to.stride, to.stride, lanes_left(n, i),
                      encode(type, v_load_part(from + i, v_first(lanes_left(n, i)))));
}

/* Stores a whole vector of what v_quantise gives. */
INLINE void store_quantised(int bits, char *to, vec x, vec zero, vec lowest, vec highest) {
#ifdef ISA_AVX512
    if (bits ==
        8) { /* The conversion rounds and takes out NaN, and the store drops the high bits. */
        const __m512i steps =
            _mm512_maskz_cvt_roundps_epi32(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q),
                                           v_clamp(x, lowest - zero, highest - zero), NEAREST);
        v_store_8(to, (uvec)((ivec)steps + v_to_int(zero)));
        return;
    }
#endif
    v_store_codes(bits, to, 1, LANES, v_quantise(x, zero, lowest, highest) & ((1U << bits) - 1));
}

/* Quantises elements from i on that share a scale and a zero point, for as long as they fill a
 * vector with 8-bit codes, and returns where it has stopped. Packing saturates them. */
INLINE int64_t pack_bytes(const float *from, int64_t i, int64_t end, const struct affine *a,
                          const struct line *to) {
#ifdef ISA_AVX512
    const __m512i zero = _mm512_set1_epi16((int16_t)a->zero[0]);
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (; i + VECTOR_BYTES <= end; i += VECTOR_BYTES) {
        __m512i steps[4], pairs[2];
        UNROLL
        for (int j = 0; j < 4; j++) {
            prefetch_l1((const char *)(from + i + j * LANES) + PREFETCH_BYTES / 2);
            const vec x = v_load(from + i + j * LANES) / a->scale;
            steps[j] = _mm512_maskz_cvt_roundps_epi32(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q),
                                                      v_min(x, v_splat(INT16_MAX)), NEAREST);
        }
        UNROLL
        for (int j = 0; j < 2; j++)
            pairs[j] = _mm512_adds_epi16(_mm512_packs_epi32(steps[2 * j], steps[2 * j + 1]), zero);
        const __m512i codes = to->type == MULACC_U8 ? _mm512_packus_epi16(pairs[0], pairs[1])
                                                    : _mm512_packs_epi16(pairs[0], pairs[1]);
        v_store(to->data + i, (vec)_mm512_permutexvar_epi32(order, codes));
    }
#else
    (void)from, (void)end, (void)a, (void)to;
#endif
    return i;
}

INLINE void write_integers(int bits, const float *from, int64_t n, const struct run *to) {
    const struct run run = *to;
    const vec lowest = v_splat((float)lowest_code(run.codes.type));
    const vec highest = v_splat((float)highest_code(run.codes.type));
    struct affine affine = affine_of(&run);
    int64_t i = 0;
    const bool dense = has_dense_entries(&run);
    while (run.codes.stride == 1 && !run.table && i + LANES <= n) {
        const int64_t end = affine_stretch(&affine, &run, dense, i, n & -LANES);
        if (bits == 8 && !dense) /* A stretch that is longer than a vector has one of each entry. */
            i = pack_bytes(from, i, end, &affine, &run.codes);
        for (; i < end; i += LANES) {
            prefetch_later_values(from + i);
            affine_step(&affine, &run, dense, i);
            store_quantised(bits, run.codes.data + (i * bits >> 3), v_load(from + i) / affine.scale,
                            affine.zero, lowest, highest);
        }
    }
    for (; i < n; i += LANES) {
        const int count = lanes_left(n, i);
        prefetch_later_values(from + i);
        affine_move(&affine, &run, i, count);
        const vec x = v_load_part(from + i, v_first(count)) / affine.scale;
        const uvec codes = bits == 4 && run.table
                               ? nearest_entry(run.table, v_without_nan(x))
                               : v_quantise(x, affine.zero, lowest, highest) & ((1U << bits) - 1);
        v_store_codes(bits, run.codes.data + i * run.codes.stride * bits / 8, run.codes.stride,
                      count, codes);
    }
}

INLINE void write_fp8(mulacc_type type, const float *from, int64_t n, const struct run *to) {
    const struct run run = *to;
    struct affine affine = affine_of(&run);
    for (int64_t i = 0; i < n; i += LANES) {
        const int count = lanes_left(n, i);
        prefetch_later_values(from + i);
        affine_move(&affine, &run, i, count);
        const vec x = v_load_part(from + i, v_first(count)) / affine.scale;
        v_store_codes(8, run.codes.data + i * run.codes.stride, run.codes.stride, count,
                      v_to_fp8(type, x, run.scale.data));
    }
}

static void write_f64(const float *from, int64_t n, struct line to) {
    int64_t i = 0;
    if (to.stride == sizeof(double))
        for (; i + LANES <= n; i += LANES)
            *(wide *)(to.data + i * 8) = __builtin_convertvector(v_load(from + i), wide);
    for (; i < n; i++)
        memcpy(to.data + i * to.stride, &(double){load_real(from + i)}, sizeof(double));
}

void PER_VARIANT(write)(const float *from, int64_t n, const struct run *to) {
    switch (to->codes.type) {
    case MULACC_F64:
        write_f64(from, n, to->codes);
        break;
    case MULACC_F32:
        write_floats(MULACC_F32, from, n, to->codes);
        break;
    case MULACC_TF32:
        write_floats(MULACC_TF32, from, n, to->codes);
        break;
    case MULACC_BF16:
        write_floats(MULACC_BF16, from, n, to->codes);
        break;
    case MULACC_F16:
        write_floats(MULACC_F16, from, n, to->codes);
        break;
    case MULACC_S8:
    case MULACC_U8:
        write_integers(8, from, n, to);
        break;
    case MULACC_S4:
    case MULACC_U4:
        write_integers(4, from, n, to);
        break;
    case MULACC_E4M3:
        write_fp8(MULACC_E4M3, from, n, to);
        break;
    case MULACC_E5M2:
        write_fp8(MULACC_E5M2, from, n, to);
        break;
    default:
        ASSUME(false);
    }
}
