/* A program written against the system's fftw3.h, linked to mulacc's library in FFTW's place.
 * FFTW's own long-double functions, which have other names, give the right answers. */
#include <criterion/criterion.h>
#include <fftw3.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>

enum { ROOM = 8192 };

static double x[ROOM], y[ROOM];
static float narrow_x[ROOM], narrow_y[ROOM];
static long double exact_x[ROOM], exact_y[ROOM];

/* Executes the three, and compares the first `reals` of an array that starts out alike. */
static void compare(fftw_plan plan, fftwf_plan narrow, fftwl_plan exact, int in_place, int reals,
                    const char *call) {
    cr_assert(plan && narrow && exact, "%s", call);
    for (int i = 0; i < ROOM; i++) {
        exact_x[i] = x[i] = narrow_x[i] = (float)sin(i * i % 1009);
        exact_y[i] = y[i] = narrow_y[i] = 7;
    }
    fftw_execute(plan);
    fftwf_execute(narrow);
    fftwl_execute(exact);
    for (int i = 0; i < reals; i++) {
        const long double right = (in_place ? exact_x : exact_y)[i];
        cr_assert(fabsl((in_place ? x : y)[i] - right) < 1e-12 &&
                      fabsl((in_place ? narrow_x : narrow_y)[i] - right) < 1e-3,
                  "%s at %d", call, i);
    }
    fftw_destroy_plan(plan);
    fftwf_destroy_plan(narrow);
    fftwl_destroy_plan(exact);
}

/* In the arguments, IN and OUT stand for each precision's arrays. */
#define PLAN(prefix, from, to, name, ...)                                                          \
    ({                                                                                             \
        void *IN = (from), *OUT = in_place ? IN : (to);                                            \
        __attribute__((unused)) const size_t real_bytes = sizeof *(from);                          \
        prefix##_plan_##name(__VA_ARGS__, FFTW_ESTIMATE);                                          \
    })
#define SAME_START(reals, ...)                                                                     \
    compare(PLAN(fftw, x, y, __VA_ARGS__), PLAN(fftwf, narrow_x, narrow_y, __VA_ARGS__),           \
            PLAN(fftwl, exact_x, exact_y, __VA_ARGS__), in_place, reals, #__VA_ARGS__)
#define SAME(...) SAME_START(ROOM, __VA_ARGS__)

Test(fftw, is_replaced) {
    cr_assert(strstr(fftw_version, "mulacc") && strstr(fftwf_version, "mulacc"));
}

Test(fftw, basic_planners) {
    const int n[] = {3, 1, 4, 5};
    const fftw_r2r_kind kinds[] = {FFTW_REDFT10, FFTW_RODFT01, FFTW_DHT, FFTW_REDFT11};
    for (int in_place = 0; in_place < 2; in_place++) {
        SAME(dft_1d, 131, IN, OUT, FFTW_FORWARD);
        SAME(dft_2d, 12, 17, IN, OUT, FFTW_BACKWARD);
        SAME(dft_3d, 4, 9, 6, IN, OUT, FFTW_FORWARD);
        SAME(dft, 4, n, IN, OUT, FFTW_BACKWARD);
        SAME(dft, 0, n, IN, OUT, FFTW_FORWARD);
        SAME(dft_r2c_1d, 45, IN, OUT);
        SAME(dft_r2c_2d, 7, 10, IN, OUT);
        SAME(dft_r2c_3d, 3, 8, 1, IN, OUT);
        SAME(dft_r2c, 4, n, IN, OUT);
        SAME_START(50, dft_c2r_1d, 50, IN, OUT);
        SAME_START(in_place ? 9 : ROOM, dft_c2r_2d, 6, 9, IN, OUT);
        SAME_START(in_place ? 4 : ROOM, dft_c2r_3d, 2, 5, 4, IN, OUT);
        SAME_START(in_place ? 5 : ROOM, dft_c2r, 4, n, IN, OUT);
        for (int kind = FFTW_R2HC; kind <= FFTW_RODFT11; kind++) {
            SAME(r2r_1d, 24, IN, OUT, kind);
            SAME(r2r_2d, 9, 4, IN, OUT, kind, FFTW_REDFT01);
        }
        SAME(r2r_3d, 2, 3, 7, IN, OUT, FFTW_RODFT00, FFTW_R2HC, FFTW_REDFT00);
        SAME(r2r, 4, n, IN, OUT, kinds);
    }
}

Test(fftw, advanced_and_guru_planners) {
    const int n[] = {6, 10}, wide[] = {7, 12}, half[] = {7, 6};
    const fftw_r2r_kind kinds[] = {FFTW_RODFT10, FFTW_HC2R};
    const fftw_iodim turned[] = {{20, 1, 9}, {9, 20, 1}}, rows[] = {{20, 1, 1}, {9, 22, 11}};
    const fftw_iodim64 loops[] = {{5, 3, 3}, {3, 1, 1}, {4, 15, 15}};
    for (int in_place = 0; in_place < 2; in_place++) {
        SAME(many_dft, 2, n, 3, IN, wide, 3, 1, OUT, wide, 3, 1, FFTW_FORWARD);
        SAME(many_dft, 1, n, 0, IN, NULL, 1, 6, OUT, NULL, 1, 6, FFTW_FORWARD);
        SAME(many_dft_r2c, 2, n, 4, IN, wide, 1, 84, OUT, half, 1, 42);
        SAME(many_dft_r2c, 2, n, 2, IN, NULL, 1, 72, OUT, NULL, 1, 36);
        SAME(many_dft_r2c, 1, n, 5, IN, NULL, 5, 1, OUT, NULL, 5, 1);
        SAME_START(in_place ? 10 : ROOM, many_dft_c2r, 2, n, 4, IN, half, 1, 42, OUT, wide, 1, 84);
        SAME(many_r2r, 2, n, 3, IN, NULL, 1, 61, OUT, NULL, 1, 61, kinds);
        SAME(guru_dft, 1, turned, 1, turned + 1, IN, OUT, FFTW_BACKWARD);
        SAME(guru_r2r, 0, turned, 2, turned, IN, OUT, kinds);
        SAME(guru_dft_r2c, 1, rows, 1, rows + 1, IN, OUT);
        SAME(guru64_dft, 1, loops, 2, loops + 1, IN, OUT, FFTW_FORWARD);
        SAME(guru64_r2r, 2, loops, 1, loops + 2, IN, OUT, kinds);
    }
}

/* The imaginary parts of an array, which lie this many reals after the real ones. */
#define AFTER(array, reals) ((void *)((char *)(array) + (reals)*real_bytes))

Test(fftw, split_arrays) {
    enum { HALF = ROOM / 2 };
    const fftw_iodim turned[] = {{20, 1, 9}, {9, 20, 1}}, rows[] = {{5, 16, 16}, {14, 1, 1}},
                     pairs[] = {{24, 2, 2}, {0, 48, 48}};
    const fftw_iodim64 loops[] = {{5, 4, 4}, {3, 1, 1}, {4, 21, 21}, {1, 0, 0}};
    for (int in_place = 0; in_place < 2; in_place++) {
        SAME(guru_split_dft, 2, rows, 0, NULL, IN, AFTER(IN, HALF), OUT, AFTER(OUT, HALF));
        SAME(guru_split_dft, 1, turned, 1, turned + 1, AFTER(IN, HALF), IN, AFTER(OUT, HALF), OUT);
        SAME(guru_split_dft, 0, NULL, 2, turned, IN, AFTER(IN, HALF), OUT, AFTER(OUT, HALF));
        SAME(guru_split_dft, 0, NULL, 0, NULL, IN, AFTER(IN, HALF), OUT, AFTER(OUT, HALF));
        SAME(guru_split_dft, 1, pairs, 0, NULL, AFTER(IN, 1), IN, AFTER(OUT, 1), OUT);
        SAME(guru_split_dft, 1, pairs, 1, pairs + 1, IN, AFTER(IN, 1), OUT, AFTER(OUT, 1));
        SAME(guru64_split_dft, 2, loops, 2, loops + 2, IN, AFTER(IN, HALF), OUT, AFTER(OUT, HALF));
    }
    const int in_place = 0; /* in place, what is left in the padding is not defined */
    SAME(guru_split_dft_r2c, 2, rows, 0, NULL, IN, OUT, AFTER(OUT, HALF));
    SAME(guru_split_dft_r2c, 1, turned, 1, turned + 1, IN, OUT, AFTER(OUT, HALF));
    SAME(guru_split_dft_r2c, 0, NULL, 2, rows, IN, OUT, AFTER(OUT, HALF));
    SAME(guru64_split_dft_r2c, 2, loops, 2, loops + 2, IN, AFTER(OUT, HALF), OUT);
    SAME(guru_split_dft_c2r, 2, rows, 0, NULL, IN, AFTER(IN, HALF), OUT);
    SAME(guru_split_dft_c2r, 1, turned, 1, turned + 1, IN, AFTER(IN, HALF), OUT);
    SAME(guru64_split_dft_c2r, 2, loops, 2, loops + 2, AFTER(IN, HALF), IN, OUT);
}

enum { SPLIT_LENGTH = 600 };

/* In place there and back, on arrays of its own. Returns NULL if they come back right. */
static void *split_round_trips(void *data) {
    const fftw_plan *plans = data;
    double re[SPLIT_LENGTH], im[SPLIT_LENGTH];
    const double own = (double)((uintptr_t)re % 1009);
    for (int round = 0; round < 2000; round++) {
        for (int i = 0; i < SPLIT_LENGTH; i++)
            re[i] = own + i % 7;
        fftw_execute_split_dft_r2c(plans[0], re, re, im);
        fftw_execute_split_dft_c2r(plans[1], re, im, re);
        if (fabs(re[12] / SPLIT_LENGTH - own - 5) > 1e-9)
            return data;
    }
    return NULL;
}

Test(fftw, threads_share_a_split_plan) {
    const fftw_iodim dim = {SPLIT_LENGTH, 1, 1};
    fftw_plan plans[] = {fftw_plan_guru_split_dft_r2c(1, &dim, 0, NULL, x, x, y, FFTW_ESTIMATE),
                         fftw_plan_guru_split_dft_c2r(1, &dim, 0, NULL, x, y, x, FFTW_ESTIMATE)};
    pthread_t other;
    void *failure;
    cr_assert(pthread_create(&other, NULL, split_round_trips, (void *)plans) == 0);
    cr_assert_null(split_round_trips((void *)plans));
    cr_assert(pthread_join(other, &failure) == 0 && !failure);
    fftw_destroy_plan(plans[0]);
    fftw_destroy_plan(plans[1]);
}

Test(fftw, new_arrays_and_threads) {
    enum { N = 1 << 18 };
    cr_assert(fftw_init_threads());
    fftw_plan_with_nthreads(3);
    double *signal = fftw_alloc_real(N);
    fftw_complex *spectrum = fftw_alloc_complex(N / 2 + 1);
    cr_assert(fftw_planner_nthreads() == 3 && fftw_alignment_of(signal) == 0);
    fftw_plan forward = fftw_plan_dft_r2c_1d(N, x, (fftw_complex *)y, FFTW_PATIENT);
    fftw_plan inverse = fftw_plan_dft_c2r_1d(N, NULL, NULL, FFTW_ESTIMATE);
    for (int i = 0; i < N; i++)
        signal[i] = i % 2;
    fftw_execute_dft_r2c(forward, signal, spectrum);
    cr_assert(fabs(spectrum[N / 2][0] + N / 2.0) < 1e-8);
    fftw_execute_dft_c2r(inverse, spectrum, signal);
    cr_assert(fabs(signal[N - 1] - N) < 1e-8);
    fftw_destroy_plan(forward);
    fftw_destroy_plan(inverse);
    fftw_free(signal);
    fftw_free(spectrum);
    fftw_cleanup_threads();
}

Test(fftw, a_plan_made_on_null_arrays_is_in_place) {
    double a[12] = {1, 2, 3, 4, 5, 6, 7, 8};
    fftw_plan plan =
        fftw_plan_many_dft_r2c(1, (int[]){4}, 2, NULL, NULL, 2, 1, NULL, NULL, 2, 1, FFTW_ESTIMATE);
    fftw_execute_dft_r2c(plan, a, (fftw_complex *)a);
    cr_assert(a[0] == 16 && a[2] == 20 && a[4] == -4);
    fftw_destroy_plan(plan);
}

Test(fftw, an_unsupported_or_invalid_plan_is_null) {
    const fftw_iodim dim = {-4, 1, 1};
    cr_assert_null(fftw_plan_guru_split_dft(1, &dim, 0, NULL, x, x + 4, y, y + 4, FFTW_ESTIMATE));
    cr_assert_null(
        fftw_plan_dft(9, (int[]){2, 2, 2, 2, 2, 2, 2, 2, 2}, (void *)x, (void *)y, 1, 0));
    cr_assert_null(fftw_plan_dft_r2c_1d(0, x, (void *)y, FFTW_ESTIMATE));
    cr_assert_null(fftw_plan_r2r_1d(1, x, y, FFTW_REDFT00, FFTW_ESTIMATE));
    cr_assert_null(fftw_alloc_complex(SIZE_MAX / 8));
}
