/* Matrix products. PyTorch's `linear`, `matmul` and `einsum` and their gradients all end in these.
 *
 * Each is the last step of a "structured" operator, and so serves its in-place and `out=` forms
 * too. PyTorch has checked the shapes and allocated the result. The first argument is a C++ `this`.
 */
#include <math.h>

#include "mulacc/gemm.h"
#include "operand.h"
#include "speed.h"

/* out = activation(alpha * a x b + beta * c), where `b` and `out` may be vectors. */
struct product {
    const struct tensor *a, *b, *out;
    const struct tensor *c; /* NULL if there are no scalars either */
    const struct scalar *alpha, *beta;
    mulacc_activation activation;
};

/* PyTorch has rules of its own for a scalar that the tensors' type cannot hold. */
static enum verdict read_scalar(const struct scalar *scalar, double *value) {
    const double largest_f16 = 65504;
    if (scalar->tag != SCALAR_REAL && scalar->tag != SCALAR_INTEGER)
        return LEFT_FOR_OPERANDS;
    *value = scalar->tag == SCALAR_REAL ? scalar->value.real : (double)scalar->value.integer;
    return fabs(*value) <= largest_f16 ? SERVED : LEFT_FOR_OPERANDS;
}

static void make_column(mulacc_tensor *t) {
    t->size[t->rank] = 1;
    t->stride[t->rank++] = 1;
}

/* Gives NULL for an epilogue that does nothing, with which small products are faster. */
static enum verdict read_epilogue(const struct product *p, const mulacc_tensor *out,
                                  mulacc_tensor *c, mulacc_epilogue **epilogue) {
    double alpha = 1, beta = 0;
    if (p->c) {
        TRY(read_scalar(p->alpha, &alpha));
        TRY(read_scalar(p->beta, &beta));
        TRY(as_input(p->c, c));
        /* Whether a NaN survives an alpha of 0 depends on the kernel that PyTorch takes. */
        if (c->type != out->type || c->rank > out->rank || alpha == 0)
            return LEFT_FOR_OPERANDS;
        if (out->rank == 1)
            make_column(c);
    }
    if (alpha == 1 && beta == 0 && p->activation == MULACC_IDENTITY) {
        *epilogue = NULL;
        return SERVED;
    }
    (*epilogue)->alpha = alpha;
    (*epilogue)->activation = p->activation;
    if (p->c && beta == 1 && c->rank == 1) {
        (*epilogue)->bias = c;
    } else {
        (*epilogue)->beta = beta;
        (*epilogue)->c = c;
    }
    return SERVED;
}

static enum verdict multiply(const struct product *p) {
    mulacc_tensor a, b, c, out;
    TRY(as_input(p->a, &a));
    TRY(judge_type(PRODUCTS, a.type));
    TRY(as_input(p->b, &b));
    if (b.rank == 1)
        make_column(&b);
    TRY(judge_product(&a, &b));
    TRY(as_output(p->out, &out));
    if (b.type != a.type || out.type != a.type)
        return LEFT_FOR_OPERANDS;
    mulacc_epilogue *epilogue = &(mulacc_epilogue)MULACC_EPILOGUE_INIT;
    TRY(read_epilogue(p, &out, &c, &epilogue));
    if (out.rank == 1)
        make_column(&out);
    const mulacc_context *context;
    TRY(find_context(&context));
    return verdict_of(mulacc_gemm(context, &a, &b, &out, epilogue, NULL));
}

typedef void plain_function(void *self, const struct tensor *a, const struct tensor *b,
                            const struct tensor *out);

static void run_plain(struct aten_operator *called, void *self, const struct product *p) {
    const int64_t began = begin_call();
    const enum verdict verdict = multiply(p);
    if (verdict != SERVED)
        ((plain_function *)called->slot.original)(self, p->a, p->b, p->out);
    end_call(called, verdict, began);
}

static void mm(void *self, const struct tensor *a, const struct tensor *b,
               const struct tensor *out) {
    run_plain(&mm_operator, self, &(struct product){.a = a, .b = b, .out = out});
}

static void bmm(void *self, const struct tensor *a, const struct tensor *b,
                const struct tensor *out) {
    run_plain(&bmm_operator, self, &(struct product){.a = a, .b = b, .out = out});
}

typedef void adding_function(void *self, const struct tensor *c, const struct tensor *a,
                             const struct tensor *b, const struct scalar *beta,
                             const struct scalar *alpha, const struct tensor *out);

static void run_adding(struct aten_operator *called, void *self, const struct product *p) {
    const int64_t began = begin_call();
    const enum verdict verdict = multiply(p);
    if (verdict != SERVED)
        ((adding_function *)called->slot.original)(self, p->c, p->a, p->b, p->beta, p->alpha,
                                                   p->out);
    end_call(called, verdict, began);
}

static void addmm(void *self, const struct tensor *c, const struct tensor *a,
                  const struct tensor *b, const struct scalar *beta, const struct scalar *alpha,
                  const struct tensor *out) {
    run_adding(&addmm_operator, self,
               &(struct product){a, b, out, c, alpha, beta, MULACC_IDENTITY});
}

static void baddbmm(void *self, const struct tensor *c, const struct tensor *a,
                    const struct tensor *b, const struct scalar *beta, const struct scalar *alpha,
                    const struct tensor *out) {
    run_adding(&baddbmm_operator, self,
               &(struct product){a, b, out, c, alpha, beta, MULACC_IDENTITY});
}

static void addmv(void *self, const struct tensor *c, const struct tensor *a,
                  const struct tensor *b, const struct scalar *beta, const struct scalar *alpha,
                  const struct tensor *out) {
    run_adding(&addmv_operator, self,
               &(struct product){a, b, out, c, alpha, beta, MULACC_IDENTITY});
}

static void addmm_activation(void *self, const struct tensor *c, const struct tensor *a,
                             const struct tensor *b, const struct scalar *beta,
                             const struct scalar *alpha, bool is_gelu, const struct tensor *out) {
    const int64_t began = begin_call();
    const enum verdict verdict =
        multiply(&(struct product){a, b, out, c, alpha, beta, is_gelu ? MULACC_GELU : MULACC_RELU});
    if (verdict != SERVED)
        ORIGINAL(addmm_activation)(self, c, a, b, beta, alpha, is_gelu, out);
    end_call(&addmm_activation_operator, verdict, began);
}

#define SYMBOL(name, scalars) "_ZN2at6native" name "_out_cpu4implERKNS_6TensorES4_S4_" scalars
#define SCALARS "RKN3c106ScalarES8_"

struct aten_operator mm_operator = {
    .name = "mm", .ours = (any_function *)mm, .symbol = SYMBOL("21structured_mm", "")};
struct aten_operator bmm_operator = {
    .name = "bmm", .ours = (any_function *)bmm, .symbol = SYMBOL("22structured_bmm", "")};
struct aten_operator addmm_operator = {.name = "addmm",
                                       .ours = (any_function *)addmm,
                                       .symbol = SYMBOL("24structured_addmm", SCALARS "S4_")};
struct aten_operator baddbmm_operator = {.name = "baddbmm",
                                         .ours = (any_function *)baddbmm,
                                         .symbol = SYMBOL("26structured_baddbmm", SCALARS "S4_")};
struct aten_operator addmv_operator = {.name = "addmv",
                                       .ours = (any_function *)addmv,
                                       .symbol = SYMBOL("24structured_addmv", SCALARS "S4_")};
struct aten_operator addmm_activation_operator = {
    .name = "_addmm_activation",
    .ours = (any_function *)addmm_activation,
    .symbol = SYMBOL("35structured_addmm_activation", SCALARS "bS4_")};
