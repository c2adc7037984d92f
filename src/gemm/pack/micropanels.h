/* How a narrow B is stored, whether packed for good or for one panel.
 *
 * A word is the 32 bits of one lane, and holds consecutive steps of one column, the first lowest:
 * two bf16, four 8-bit or eight 4-bit codes. A row of a micro-panel is nr words. So one layout
 * serves the dot-product instructions, and the f32 kernels, which shift each step out in turn. f16
 * is converted from adjacent halves, so its row is nr halves of one step and then nr of the next.
 *
 * Codes are signed: unsigned ones and their zero points are moved down by half their range. Codes
 * that index a table stay as they are. */
#ifndef MLA_GEMM_PACK_MICROPANELS_H
#define MLA_GEMM_PACK_MICROPANELS_H

#include "gemm/problem.h"

/* In each view a column is a micro-panel. */
struct micropanels {
    mulacc_type type;  /* bf16, f16, s8, s4, or u4 with a table */
    int group_shift;   /* or ONE_GROUP */
    struct view words; /* a row is nr words */
    struct view scale; /* a row is the nr f32 of one group */
    struct view zero;  /* likewise, as s8; absent if all are 0 */
    int32_t *sums;     /* of each column's codes less its zero point, over all steps; or NULL */
    const float *table;
};

static inline int word_steps(mulacc_type type) { return 32 / code_bits(type); }

/* From step l, which starts a word and a group, and micro-panel number `micro-panel`. The sums go
 * with step 0.
 */
static inline struct micropanels micropanels_at(struct micropanels s, int64_t l,
                                                int64_t micropanel) {
    s.sums = s.sums && l == 0 ? s.sums + micropanel * s.words.row / 4 : NULL;
    s.words = view_at(s.words, l / word_steps(s.type), micropanel);
    if (s.scale.data)
        s.scale = view_at(s.scale, l >> s.group_shift, micropanel);
    if (s.zero.data)
        s.zero = view_at(s.zero, l >> s.group_shift, micropanel);
    return s;
}

/* What micro-panels are to hold. */
struct micropanels_form {
    mulacc_type type; /* of the source */
    int nr, group_shift;
    bool scales, zeros, sums; /* `zeros` says whether the source has them */
    const float *table;
    int k_unit; /* There is room for a multiple of this many steps. 0 means 1. */
};

/* Returns the bytes that k by n elements take, a multiple of CACHE_LINE. Unless `memory` is NULL,
 * it lays `micro-panels` out there. */
int64_t mla_lay_out_micropanels(const struct micropanels_form *form, int64_t k, int64_t n,
                                char *memory, struct micropanels *micropanels);

#endif
