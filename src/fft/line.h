/* One line's transform, vectorised within itself. */
#ifndef MLA_FFT_LINE_H
#define MLA_FFT_LINE_H

#include "fft/builder.h"

/* The cost is infinite if n has no split that fills a vector both ways. */
double mla_line_fft_cost(const struct builder *b, int64_t n);
void mla_add_line_fft(struct builder *b, int64_t length, int sign, double scale);

/* A codelet transforms a short line of any kind in one step. Its cost is infinite if there is none.
 */
void mla_add_codelet(struct builder *b, enum codelet_kind kind, int64_t n, int sign, double scale);
double mla_codelet_cost(const struct builder *b, enum codelet_kind kind, int64_t n);

#endif
