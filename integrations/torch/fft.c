/* The three transforms in which all of torch.fft, stft and istft end, and their gradients too. */
#include <math.h>

#include "mulacc/fft.h"
#include "operand.h"

enum kind { COMPLEX_TO_COMPLEX, REAL_TO_COMPLEX, COMPLEX_TO_REAL };
enum { UNSCALED, BY_ROOT_OF_LENGTH, BY_LENGTH };

struct transform {
    enum kind kind;
    const struct tensor *x;
    struct integers axes; /* Between reals and complex numbers, the last one is halved. */
    int64_t normalization;
    bool is_forward;
    bool is_two_sided; /* The spectrum of a real signal is given whole. */
    int64_t length;    /* of the last axis of a real result */
};

static enum verdict choose_type(enum kind kind, mulacc_type given, mulacc_type *type) {
    const bool is_single = given == MULACC_F32 || given == MULACC_CF32;
    const mulacc_type real = is_single ? MULACC_F32 : MULACC_F64;
    const mulacc_type complex = is_single ? MULACC_CF32 : MULACC_CF64;
    *type = kind == COMPLEX_TO_REAL ? real : complex;
    return given == (kind == REAL_TO_COMPLEX ? real : complex) ? SERVED : LEFT_FOR_TYPE;
}

/* PyTorch's result has the batch outermost in memory, then the transformed axes, and a halved one
 * innermost. Within each class the axes lie as those of `x` do. Programs depend on that layout. */
static enum verdict choose_order(const struct transform *t, const mulacc_tensor *x, int *order) {
    enum { BATCH, TRANSFORMED, HALVED } class[MULACC_MAX_RANK] = {BATCH};
    if (t->axes.count < 1)
        return LEFT_FOR_OPERANDS;
    for (int i = 0; i < t->axes.count; i++) {
        const int64_t axis = t->axes.at[i];
        if (axis < 0 || axis >= x->rank || class[axis] != BATCH)
            return LEFT_FOR_OPERANDS;
        const bool is_halved = t->kind != COMPLEX_TO_COMPLEX && i == t->axes.count - 1;
        class[axis] = is_halved ? HALVED : TRANSFORMED;
    }
    for (int axis = 0; axis < x->rank; axis++) {
        int place = axis;
        for (; place > 0; place--) {
            const int before = order[place - 1];
            if (class[before] != class[axis] ? class[before] < class[axis]
                                             : x -> stride[before] >= x -> stride[axis])
                break;
            order[place] = before;
        }
        order[place] = axis;
    }
    return SERVED;
}

static enum verdict transform(const struct transform *t, struct tensor **result) {
    mulacc_tensor x;
    int order[MULACC_MAX_RANK] = {0};
    TRY(as_input(t->x, &x));
    mulacc_tensor out = x;
    TRY(choose_type(t->kind, x.type, &out.type));
    TRY(choose_order(t, &x, order));
    const int last = order[x.rank - 1];
    if (t->normalization < UNSCALED || t->normalization > BY_LENGTH ||
        (t->kind == COMPLEX_TO_REAL && (t->length < 1 || t->length / 2 + 1 != x.size[last])))
        return LEFT_FOR_OPERANDS;
    if (t->kind == COMPLEX_TO_REAL)
        out.size[last] = t->length;

    mulacc_fft_params params = MULACC_FFT_PARAMS_INIT;
    double points = 1;
    for (int place = x.rank - (int)t->axes.count; place < x.rank; place++) {
        params.kind[place] = t->is_forward ? MULACC_FFT_FORWARD : MULACC_FFT_INVERSE;
        points *= (double)out.size[order[place]];
    }
    if (t->normalization != UNSCALED)
        params.scale = 1 / (t->normalization == BY_LENGTH ? points : sqrt(points));

    const int64_t half = x.size[last] / 2 + 1;
    if (t->kind == REAL_TO_COMPLEX && !t->is_two_sided)
        out.size[last] = half;
    TRY(new_result(&out, order, result));
    if (t->kind == REAL_TO_COMPLEX)
        out.size[last] = half;
    permute(&x, order);
    permute(&out, order);
    const mulacc_context *context;
    TRY(find_context(&context));
    TRY(verdict_of(mulacc_fft(context, &x, &out, &params, NULL)));
    if (t->is_two_sided)
        host.fill_by_symmetry(*result, t->axes);
    return SERVED;
}

static enum verdict serve(const struct transform *t, struct tensor *to) {
    struct tensor *result = NULL;
    const enum verdict verdict = transform(t, &result);
    return_result(verdict, result, to);
    return verdict;
}

static struct tensor *fft_c2c(struct tensor *result, const struct tensor *x, struct integers axes,
                              int64_t normalization, bool is_forward) {
    const int64_t began = begin_call();
    const struct transform t = {COMPLEX_TO_COMPLEX, x, axes, normalization,
                                .is_forward = is_forward};
    const enum verdict verdict = serve(&t, result);
    if (verdict != SERVED)
        ORIGINAL(fft_c2c)(result, x, axes, normalization, is_forward);
    end_call(&fft_c2c_operator, verdict, began);
    return result;
}

static struct tensor *fft_r2c(struct tensor *result, const struct tensor *x, struct integers axes,
                              int64_t normalization, bool is_one_sided) {
    const int64_t began = begin_call();
    const struct transform t = {
        REAL_TO_COMPLEX, x, axes, normalization, .is_forward = true, .is_two_sided = !is_one_sided};
    const enum verdict verdict = serve(&t, result);
    if (verdict != SERVED)
        ORIGINAL(fft_r2c)(result, x, axes, normalization, is_one_sided);
    end_call(&fft_r2c_operator, verdict, began);
    return result;
}

static struct tensor *fft_c2r(struct tensor *result, const struct tensor *x, struct integers axes,
                              int64_t normalization, int64_t length) {
    const int64_t began = begin_call();
    const struct transform t = {COMPLEX_TO_REAL, x, axes, normalization, .length = length};
    const enum verdict verdict = serve(&t, result);
    if (verdict != SERVED)
        ORIGINAL(fft_c2r)(result, x, axes, normalization, length);
    end_call(&fft_c2r_operator, verdict, began);
    return result;
}

#define SYMBOL(kind, last) "_ZN2at6native12_fft_" kind "_mklERKNS_6TensorEN3c108ArrayRefIlEEl" last

struct aten_operator fft_c2c_operator = {
    .name = "_fft_c2c", .ours = (any_function *)fft_c2c, .symbol = SYMBOL("c2c", "b")};
struct aten_operator fft_r2c_operator = {
    .name = "_fft_r2c", .ours = (any_function *)fft_r2c, .symbol = SYMBOL("r2c", "b")};
struct aten_operator fft_c2r_operator = {
    .name = "_fft_c2r", .ours = (any_function *)fft_c2r, .symbol = SYMBOL("c2r", "l")};
