/* Offers the FFT sets and --fft, and draws the sweep. */
#include "transforms.h"

#include "harness/support.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Below this many points, more threads repeat the first row. */
enum { FEWEST_FOR_THREADS = 1 << 14 };

enum { SWEEP_ROWS = 200, SWEEP_LENGTH = 1 << 17 };

/* `numbers` is SHAPE or SHAPE,BATCH. Returns false if it is anything else. */
static bool offer(bench_plan *plan, const char *set, const char *kind, int type,
                  const char *numbers) {
    transform t = {.bytes = 4 << type, .batch = 1};
    char shape[48], name[96];
    const size_t length = strcspn(numbers, ",");
    snprintf(shape, sizeof shape, "%.*s", (int)length, numbers);
    while (KIND_NAMES[t.kind] && strcmp(kind, KIND_NAMES[t.kind]) != 0)
        t.kind++;
    t.rank = parse_integers(shape, "xX", 1, INT_MAX, t.size, COUNT(t.size));
    if (!KIND_NAMES[t.kind] || !t.rank ||
        (numbers[length] == ',' &&
         !parse_integers(numbers + length + 1, "", 1, INT_MAX, &t.batch, 1)))
        return false;

    double points = 1;
    for (int axis = 0; axis < t.rank; axis++)
        points *= t.size[axis];
    const double needed = 128 * points * t.batch;
    const double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (needed > present || points > INT_MAX)
        fail("%s needs %.1f GB, but this machine has %.1f GB", numbers, 1e-9 * needed,
             1e-9 * present);
    t.points = (int64_t)points;
    const int64_t half = t.points / t.size[t.rank - 1] * (t.size[t.rank - 1] / 2 + 1);
    t.in_elements = t.kind == C2R ? half : t.points;
    t.out_elements = t.kind == R2C ? half : t.points;

    char batch[16] = "";
    if (t.batch > 1)
        snprintf(batch, sizeof batch, "_by_%d", t.batch);
    snprintf(name, sizeof name, "%s_%s%s/%s", kind, shape, batch, TYPE_NAMES[type]);
    if (plan->threads == plan->options->threads[0] || t.points * t.batch >= FEWEST_FOR_THREADS)
        plan_add(plan, set, name, &t, sizeof t);
    return true;
}

static bool is_smooth(int n) {
    for (int factor = 2; factor <= 7; factor++)
        while (n % factor == 0)
            n /= factor;
    return n == 1;
}

/* Most long lengths have a large prime factor, which users avoid. So half of them are rounded up to
 * have none above 7. A quarter come in batches. */
static void offer_sweep(bench_plan *plan) {
    uint64_t random = plan->options->seed;
    static int drawn[SWEEP_ROWS][4];
    for (int row = 0; row < SWEEP_ROWS; row++) {
        const int type = random_between(&random, 0, 1), kind = random_between(&random, 0, 3) % 3;
        int n = random_size(&random, 2, SWEEP_LENGTH);
        if (random_between(&random, 0, 1))
            while (!is_smooth(n))
                n++;
        const int batch =
            random_between(&random, 0, 3) ? 1 : random_size(&random, 2, 2 * SWEEP_LENGTH / n);
        memcpy(drawn[row], (int[]){type, kind, n, batch}, sizeof drawn[row]);
        int same = 0;
        while (memcmp(drawn[same], drawn[row], sizeof drawn[row]) != 0)
            same++;
        if (same < row) {
            row--;
            continue;
        }
        char numbers[32];
        snprintf(numbers, sizeof numbers, "%d,%d", n, batch);
        if (!plan->options->types || plan->options->types >> type & 1)
            offer(plan, "sweep_fft", KIND_NAMES[kind], type, numbers);
    }
}

void offer_transforms(bench_plan *plan) {
    const bench_options *options = plan->options;
    for (const shape_row *row; (row = plan_next_shape(plan, TRANSFORMS));) {
        const int *v = row->value;
        char numbers[64];
        snprintf(numbers, sizeof numbers, "%s,%d", row->lengths, v[FFT_BATCH]);
        if (!options->types || options->types >> v[FFT_TYPE] & 1)
            offer(plan, row->set, KIND_NAMES[v[FFT_KIND]], v[FFT_TYPE], numbers);
    }
    if (plan_names_set(plan, "sweep_fft"))
        offer_sweep(plan);

    for (int i = 0; i < options->transform_count; i++)
        for (int type = 0; type < 2; type++) {
            const char *text = options->transforms[i], *comma = strchr(text, ',');
            char kind[8];
            snprintf(kind, sizeof kind, "%.*s", (int)strcspn(text, ","), text);
            if ((options->types ? options->types : 1) >> type & 1 &&
                (!comma || !offer(plan, "custom", kind, type, comma + 1)))
                fail(
                    "--fft is '%s', but must be c2c, r2c or c2r, a shape and perhaps a batch, such "
                    "as r2c,400,3000 or c2c,64x64",
                    text);
        }
}
