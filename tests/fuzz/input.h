/* Turns the fuzzer's bytes into choices. Most are valid, and a few are then perturbed. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include "base/base.h"
#include "base/elementwise.h"
#include "mulacc/mulacc.h"

void start_input(const uint8_t *data, size_t size);

/* From 0 to n - 1. */
int pick(int n);
static inline bool one_in(int n) { return pick(n) == 0; }
#define ONE_OF(type, ...) ((type[]){__VA_ARGS__}[pick(COUNT(((type[]){__VA_ARGS__})))])

/* Random bits that use up no input. */
uint64_t noise(void);

/* Whether to break a rule here. */
bool perturbs(void);

/* A neighbour of `value`, or of a limit. */
int64_t odd_integer(int64_t value);

/* Each is `value`, unless perturbed. */
int64_t integer(int64_t value);
int32_t code(int32_t value);
double real(double value);

/* The size of an axis. The product of one input's is mostly small, or else near the limit. */
int64_t extent(void);

struct shape {
    int rank;
    int64_t size[MULACC_MAX_RANK];
};
#define SHAPE(...) ((struct shape){COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

struct shape any_shape(int least_rank, int most_rank);

/* One that broadcasts to `whole`. Of the axes in the set `fixed`, it keeps the sizes. */
struct shape part_of(struct shape whole, unsigned fixed);

/* The same axis, perhaps counted from the end. */
int32_t axis_code(int axis, int rank);

/* The constant of any row of a list in base/elementwise.h. */
#define ROW_CONSTANT(NAME, ...) MULACC_##NAME,
#define ANY_ROW(EACH) ONE_OF(int32_t, EACH(ROW_CONSTANT))

#endif
