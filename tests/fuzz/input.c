/* Turns the fuzzer's bytes into choices. Most are valid, and a few are then perturbed. */
#include "input.h"

#include <float.h>
#include <math.h>

static struct {
    const uint8_t *next, *end;
    uint64_t mask, noise;
    int faults;                 /* in 256 chances */
    int64_t budget;             /* for the product of the extents to come */
    bool has_zeros, has_giants; /* among many of its extents */
} input;

/* Knuth's generator from MMIX, with its good bits folded down. */
static uint64_t step(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ *state >> 32;
}

uint64_t noise(void) { return step(&input.noise); }

/* With the mask, an input of any length is a varied call, and one byte is still one choice. */
static int next_byte(void) {
    return (int)(step(&input.mask) >> 56) ^ (input.next < input.end ? *input.next++ : 0);
}

void start_input(const uint8_t *data, size_t size) {
    input.mask = 0;
    for (input.next = data, input.end = data + size; input.next < data + min64(4, (int64_t)size);)
        input.mask = (step(&input.mask) ^ *input.next++) * 0x9e3779b97f4a7c15U;
    input.noise = ~input.mask;
    input.faults = ONE_OF(int, 0, 0, 4, 8, 16, 40);
    input.budget =
        INT64_C(1) << (one_in(4) ? 60 - pick(4) * pick(12) : 6 + pick(one_in(16) ? 17 : 7));
    input.has_zeros = one_in(4);
    input.has_giants = input.has_zeros && one_in(2);
}

int pick(int n) {
    int value = next_byte();
    for (int rest = n; rest > 64; rest /= 256)
        value = (value << 8 | next_byte()) & INT32_MAX >> 8;
    return value % n;
}

bool perturbs(void) { return next_byte() < input.faults; }

static int64_t huge(void) {
    const int power = one_in(2) ? 10 + pick(53) : ONE_OF(int, 20, 24, 31, 32, 36, 57, 58, 59, 63);
    return (int64_t)((UINT64_C(1) << power) - pick(2) + (power < 63 ? pick(2) : -1));
}

int64_t odd_integer(int64_t value) {
    const int64_t far = huge();
    return ONE_OF(int64_t, value + 1, value - 1, -value, 2 * value, 0, 1, -1, far, far, far, -far,
                  INT64_MIN, INT64_MAX);
}

int64_t integer(int64_t value) { return perturbs() ? odd_integer(value) : value; }

int32_t code(int32_t value) {
    return perturbs() ? ONE_OF(int32_t, (int32_t)odd_integer(value), pick(16), INT32_MIN, INT32_MAX)
                      : value;
}

double real(double value) {
    return perturbs() ? ONE_OF(double, 0, -0.0, -value, 1, NAN, INFINITY, -INFINITY, DBL_MAX,
                               -DBL_MAX, DBL_TRUE_MIN, FLT_MAX, 0x1p31, -0x1p31, 0x1p63)
                      : value;
}

int64_t extent(void) {
    if (input.has_zeros && one_in(4))
        return 0;
    if (input.has_giants ? one_in(3) : perturbs())
        return huge();
    const int bits = 64 - __builtin_clzll(input.budget);
    const int power = bits > 24 && one_in(4) ? bits - 1 - pick(3) : pick(bits);
    const int64_t most = INT64_C(1)
                         << (one_in(bits > 24 ? 2 : 4) ? power : min64(power, 1 + pick(7)));
    const int64_t size = one_in(4) ? most : most - pick((int)min64(most + 1, KIB) / 2);
    input.budget = max64(input.budget / size, 2);
    return size;
}

struct shape any_shape(int least_rank, int most_rank) {
    const int choices = most_rank - least_rank + 1;
    struct shape shape = {least_rank + pick(one_in(4) ? choices : (int)min64(choices, 3)), {0}};
    for (int i = 0, first = pick(MULACC_MAX_RANK); i < shape.rank; i++)
        shape.size[(first + i) % shape.rank] = extent();
    return shape;
}

struct shape part_of(struct shape whole, unsigned fixed) {
    const unsigned kept = fixed | (one_in(2) ? 255 : pick(256));
    const bool drops = one_in(2);
    struct shape part = {0};
    for (int axis = 0; axis < whole.rank; axis++)
        if (kept >> axis & 1 || part.rank || !drops)
            part.size[part.rank++] = kept >> axis & 1 ? whole.size[axis] : 1;
    return part;
}

int32_t axis_code(int axis, int rank) { return code(axis - pick(2) * rank); }
