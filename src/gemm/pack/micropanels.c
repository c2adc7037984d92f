/* Where the parts of stored micro-panels lie. */
#include "gemm/pack/micropanels.h"

/* NOLINTNEXTLINE(readability-non-const-parameter): the views keep `memory` to write to */
int64_t mla_lay_out_micropanels(const struct micropanels_form *form, int64_t k, int64_t n,
                                char *memory, struct micropanels *micropanels) {
    const int64_t nr = form->nr, count = div_up(n, nr);
    const int64_t words = div_up(round_up(k, max64(form->k_unit, 1)), word_steps(form->type));
    const int64_t groups = div_up(k, INT64_C(1) << form->group_shift);
    const bool zeros = form->zeros || (is_unsigned(form->type) && !form->table);
    const int64_t scale_at = count * words * nr * 4;
    const int64_t sums_at = scale_at + (form->scales ? count * groups * nr * 4 : 0);
    const int64_t zero_at = sums_at + (form->sums ? count * nr * 4 : 0);
    if (memory) {
        const mulacc_type type = form->table ? form->type : signed_type(form->type);
        *micropanels =
            (struct micropanels){type,
                                 form->group_shift,
                                 {memory, nr * 4, words * nr * 4},
                                 {form->scales ? memory + scale_at : NULL, nr * 4, groups * nr * 4},
                                 {zeros ? memory + zero_at : NULL, nr, groups * nr},
                                 form->sums ? (int32_t *)(memory + sums_at) : NULL,
                                 form->table};
    }
    return round_up(zero_at + (zeros ? count * groups * nr : 0), CACHE_LINE);
}
