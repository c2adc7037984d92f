/* Drives CBLAS on one instruction set through random calls of each routine that has a kernel,
 * against plain loops. Whatever a routine must not read is NaN. Half of the calls are told of a
 * tiny cache. */
#include "check.h"

#include <math.h>

#include "base/type.h"
#include "mulacc/blas/cblas.h"
#include "runtime/context.h"
#include "support/transform.h"

/* From compat/blas/state.h, whose names collide with those of the tests' support. */
void mla_blas_use_context(const mulacc_context *context);

static mulacc_type type;
static layout guard;

/* Calls the routine of the current type. N(x) passes a scalar as that type's CBLAS does. */
#define CALL(real_name, complex_name, ...)                                                         \
    do {                                                                                           \
        if (type == MULACC_F32)                                                                    \
            cblas_s##real_name(WITH(AS_REAL, __VA_ARGS__));                                        \
        else if (type == MULACC_F64)                                                               \
            cblas_d##real_name(WITH(AS_REAL, __VA_ARGS__));                                        \
        else if (type == MULACC_CF32)                                                              \
            cblas_c##complex_name(WITH(AS_C, __VA_ARGS__));                                        \
        else                                                                                       \
            cblas_z##complex_name(WITH(AS_Z, __VA_ARGS__));                                        \
    } while (0)
#define WITH(form, arguments) arguments(form)
#define AS_REAL(x) creal(x)
#define AS_C(x) (&(float complex){x})
#define AS_Z(x) (&(double complex){x})

/* Row-major, with a copy of its values. */
typedef struct {
    mulacc_tensor t;
    int ld;
    double complex *v;
} matrix;

static matrix random_matrix(int64_t rows, int64_t columns) {
    matrix a = {
        signal_operand(type, SHAPE(rows, columns), guard | ONE_OF(ROW_MAJOR, PADDED), REALS), 0,
        NULL};
    a.ld = (int)max64(columns, a.t.stride[0]);
    a.v = numbers_of(&a.t);
    return a;
}

static void set(const matrix *a, int64_t i, int64_t j, double complex value) {
    char *element = element_at(&a->t, i, j);
    element_of(type)->store(element, creal(value));
    if (is_complex(type))
        element_of(type)->store(element + element_of(type)->bytes / 2, cimag(value));
}

static double complex entry(const matrix *a, int trans, int64_t i, int64_t j) {
    const double complex value =
        a->v[trans == CblasNoTrans ? i * a->t.size[1] + j : j * a->t.size[1] + i];
    return trans == CblasConjTrans ? conj(value) : value;
}

static matrix factor(int trans, int64_t rows, int64_t columns) {
    return trans == CblasNoTrans ? random_matrix(rows, columns) : random_matrix(columns, rows);
}

static double complex random_number(void) {
    return ONE_OF(1, 1, 0, -1, 3) + (is_complex(type) ? ONE_OF(0, 0, 1) * I : 0);
}

static int up_to(int most) {
    return (int)random_between(1, random_between(0, 5) ? most / 6 : most);
}
static int random_transposition(void) { return (int)random_between(CblasNoTrans, CblasConjTrans); }

/* c = alpha a b + beta c, on a triangle or, with `uplo` 0, everywhere. */
static void expect(matrix *c, int uplo, double complex alpha, const matrix *a, int ta,
                   const matrix *b, int tb, int64_t k, double complex beta) {
    const int64_t n = c->t.size[1];
    for (int64_t i = 0; i < c->t.size[0]; i++)
        for (int64_t j = uplo == CblasUpper ? i : 0; j < (uplo == CblasLower ? i + 1 : n); j++) {
            double complex sum = 0;
            for (int64_t l = 0; l < k; l++)
                sum += entry(a, ta, i, l) * entry(b, tb, l, j);
            c->v[i * n + j] = alpha * sum + beta * c->v[i * n + j];
        }
}

/* Keeps one triangle. The values get zeros on the other side, or with `hermitian` its mirror image.
 */
static matrix half(int n, int uplo, bool hermitian, int diag) {
    const matrix a = random_matrix(n, n);
    for (int64_t i = 0; i < n; i++) {
        for (int64_t j = 0; j < i; j++) {
            const int64_t row = uplo == CblasUpper ? j : i, column = i + j - row;
            double complex *kept = &a.v[row * n + column];
            set(&a, row, column, *kept /= hermitian ? 1 : 256);
            set(&a, column, row, NAN);
            a.v[column * n + row] = hermitian ? conj(*kept) : 0;
        }
        a.v[i * n + i] = hermitian           ? creal(a.v[i * n + i])
                         : diag == CblasUnit ? 1
                         : is_complex(type)  ? 1 - I
                                             : -2;
        if (!hermitian)
            set(&a, i, i, diag == CblasUnit ? NAN : a.v[i * n + i]);
    }
    return a;
}

static bool gives(const matrix *c, const snapshot *before) {
    return snapshot_holds(before, &c->t) && is_near(&c->t, c->v, 200, 1);
}

static bool general_product(void) {
    const int m = up_to(90), uplo = ONE_OF(0, CblasUpper, CblasLower), n = uplo ? m : up_to(150),
              k = up_to(m * n < 300 ? 2000 : 100);
    const int ta = random_transposition(), tb = random_transposition();
    const double complex alpha = random_number(), beta = random_number();
    matrix a = factor(ta, m, k), b = factor(tb, k, n), c = random_matrix(m, n);
    const snapshot before = snapshot_take(&c.t);
#define GEMM(N)                                                                                    \
    CblasRowMajor, ta, tb, m, n, k, N(alpha), a.t.data, a.ld, b.t.data, b.ld, N(beta), c.t.data,   \
        c.ld
#define GEMMT(N)                                                                                   \
    CblasRowMajor, uplo, ta, tb, n, k, N(alpha), a.t.data, a.ld, b.t.data, b.ld, N(beta),          \
        c.t.data, c.ld
    if (uplo)
        CALL(gemmt, gemmt, GEMMT);
    else
        CALL(gemm, gemm, GEMM);
    expect(&c, uplo, alpha, &a, ta, &b, tb, k, beta);
    return gives(&c, &before);
}

static bool hermitian_product(void) {
    const bool vector = !random_between(0, 2), left = vector || random_between(0, 1);
    const int size = up_to(vector ? 420 : 290), other = vector ? 1 : up_to(size > 100 ? 12 : 70),
              uplo = ONE_OF(CblasUpper, CblasLower);
    const int m = left ? size : other, n = left ? other : size;
    const double complex alpha = random_number(), beta = random_number();
    matrix a = half(size, uplo, true, 0), b = random_matrix(m, n), c = random_matrix(m, n);
    const snapshot before = snapshot_take(&c.t);
#define HEMV(N)                                                                                    \
    CblasRowMajor, uplo, m, N(alpha), a.t.data, a.ld, b.t.data, b.ld, N(beta), c.t.data, c.ld
#define HEMM(N)                                                                                    \
    CblasRowMajor, left ? CblasLeft : CblasRight, uplo, m, n, N(alpha), a.t.data, a.ld, b.t.data,  \
        b.ld, N(beta), c.t.data, c.ld
    if (vector)
        CALL(symv, hemv, HEMV);
    else
        CALL(symm, hemm, HEMM);
    expect(&c, 0, alpha, left ? &a : &b, CblasNoTrans, left ? &b : &a, CblasNoTrans, size, beta);
    return gives(&c, &before);
}

/* The product by its definition, and the solve by giving the other factor back. */
static bool triangular(void) {
    const bool left = random_between(0, 1);
    const int size = up_to(240), other = up_to(size > 100 ? 24 : 140), m = left ? size : other,
              n = left ? other : size;
    const int uplo = ONE_OF(CblasUpper, CblasLower), diag = ONE_OF(CblasUnit, CblasNonUnit),
              trans = random_transposition();
    double complex alpha = random_between(0, 1)                       ? 1
                           : is_complex(type) && random_between(0, 1) ? I
                                                                      : 2;
    matrix a = half(size, uplo, false, diag), b = random_matrix(m, n), c = b;
    const snapshot before = snapshot_take(&b.t);
#define TRIANGULAR_CALL(N)                                                                         \
    CblasRowMajor, left ? CblasLeft : CblasRight, uplo, trans, diag, m, n, N(alpha), a.t.data,     \
        a.ld, b.t.data, b.ld
    c.v = numbers_of(&b.t);
    expect(&c, 0, alpha, left ? &a : &b, left ? trans : CblasNoTrans, left ? &b : &a,
           left ? CblasNoTrans : trans, size, 0);
    CALL(trmm, trmm, TRIANGULAR_CALL);
    const bool multiplied = gives(&c, &before);
    alpha = 1 / alpha;
    CALL(trsm, trsm, TRIANGULAR_CALL);
    return multiplied && gives(&b, &before);
}

static bool matrix_and_vector(void) {
    const int m = up_to(random_between(0, 9) ? 200 : 5000), n = up_to(m > 200 ? 18 : 300),
              trans = random_transposition();
    const double complex alpha = random_number(), beta = random_number();
    matrix a = factor(trans, m, n), x = random_matrix(n, 1), y = random_matrix(m, 1),
           wide = random_matrix(m, n);
    const snapshot before = snapshot_take(&y.t), around = snapshot_take(&wide.t);
#define GERC(N) CblasRowMajor, m, n, N(alpha), y.t.data, y.ld, x.t.data, x.ld, wide.t.data, wide.ld
#define GEMV(N)                                                                                    \
    CblasRowMajor, trans, (int)a.t.size[0], (int)a.t.size[1], N(alpha), a.t.data, a.ld, x.t.data,  \
        x.ld, N(beta), y.t.data, y.ld
    CALL(ger, gerc, GERC);
    expect(&wide, 0, alpha, &y, CblasNoTrans, &x, CblasConjTrans, 1, 1);
    CALL(gemv, gemv, GEMV);
    expect(&y, 0, alpha, &a, trans, &x, CblasNoTrans, n, beta);
    return gives(&y, &before) && gives(&wide, &around);
}

static bool reductions(const matrix *x, const matrix *y, int n) {
    double complex dot = 0, wide_dot;
    double squares = 0, sizes = 0, most = -1;
    size_t largest = 0;
    for (int i = 0; i < n; i++) {
        const double exact = fabs(creal(x->v[i])) + fabs(cimag(x->v[i]));
        const double size = real_type(type) == MULACC_F32 ? (float)exact : exact;
        dot += conj(x->v[i]) * y->v[i];
        squares += creal(x->v[i] * conj(x->v[i]));
        sizes += size;
        largest = size > most ? (size_t)i : largest;
        most = fmax(most, size);
    }
    float complex narrow_dot;
#define X n, x->t.data, x->ld
#define RESULTS(letter, real, dot)                                                                 \
    ((double complex[]){cblas_##real##nrm2(X), cblas_##real##asum(X),                              \
                        (double)cblas_i##letter##amax(X), dot})
    const double complex *got =
        type == MULACC_F32   ? RESULTS(s, s, cblas_sdot(X, y->t.data, y->ld))
        : type == MULACC_F64 ? RESULTS(d, d, cblas_ddot(X, y->t.data, y->ld))
        : type == MULACC_CF32
            ? RESULTS(c, sc, (cblas_cdotc_sub(X, y->t.data, y->ld, &narrow_dot), narrow_dot))
            : RESULTS(z, dz, (cblas_zdotc_sub(X, y->t.data, y->ld, &wide_dot), wide_dot));
    const double tolerance = 400 * element_of(type)->roundoff;
    return cabs(got[0] - sqrt(squares)) <= tolerance * sqrt(squares) &&
           cabs(got[1] - sizes) <= tolerance * sizes && got[2] == (double)largest &&
           cabs(got[3] - dot) <= tolerance * sqrt(n);
}

static bool vectors(void) {
    const int n = up_to(random_between(0, 19) ? 600 : 70000);
    const double complex alpha = random_number();
    const matrix x = random_matrix(n, 1), y = random_matrix(n, 1);
    const snapshot before[] = {snapshot_take(&x.t), snapshot_take(&y.t)};
    const bool reduced = reductions(&x, &y, n);
#define AXPY(N) n, N(alpha), x.t.data, x.ld, y.t.data, y.ld
#define SCAL(N) n, N(alpha), x.t.data, x.ld
#define SWAP(N) n, x.t.data, x.ld, y.t.data, y.ld
    CALL(axpy, axpy, AXPY);
    CALL(scal, scal, SCAL);
    CALL(swap, swap, SWAP);
    if (real_type(type) == MULACC_F32)
        type == MULACC_F32 ? cblas_srot(SWAP(), 0.5F, 2) : cblas_csrot(SWAP(), 0.5F, 2);
    else
        type == MULACC_F64 ? cblas_drot(SWAP(), 0.5, 2) : cblas_zdrot(SWAP(), 0.5, 2);
    for (int i = 0; i < n; i++) {
        const double complex first = y.v[i] + alpha * x.v[i], second = alpha * x.v[i];
        x.v[i] = first / 2 + 2 * second;
        y.v[i] = second / 2 - 2 * first;
    }
    return reduced && gives(&x, &before[0]) && gives(&y, &before[1]);
}

int check_blas(uint32_t features, check_options options) {
    static bool (*const trials[])(void) = {general_product, hermitian_product, triangular,
                                           matrix_and_vector, vectors};
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features = features;
    context.verbose = false;
    mla_blas_use_context(&context);
    random_restart();
    int cases = options.quick ? 300 : 4000;
    for (int i = 0; i < cases; i++) {
        type = (mulacc_type[]){MULACC_F32, MULACC_F64, MULACC_CF32, MULACC_CF64}[i % 4];
        guard = !options.guard_pages ? 0 : random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE;
        context.cpu.l2_bytes = random_between(0, 1) ? MIB : KIB << random_between(2, 7);
        context.threads = ONE_OF(1, 1, 2, 5);
        if (!trials[i % COUNT(trials)]()) {
            printf("\ncase %d, of kind %d in %s, is wrong\n", i, i % COUNT(trials),
                   type_name(type));
            cases = 0;
        }
        operands_release();
    }
    mla_blas_use_context(base);
    return cases;
}
