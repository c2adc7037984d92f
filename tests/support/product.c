/* Builds, runs and checks products. */
#include "product.h"

#include "reference.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const sizes method_shapes[METHOD_SHAPES] = {
    {5, 7, 9},      {150, 170, 130}, {50, 210, 1100}, {1, 1500, 900},
    {1500, 1, 900}, {4, 900, 600},   {7, 6, 60000},
};

product product_of(mulacc_tensor a, mulacc_tensor b, mulacc_tensor out, contents values) {
    return (product){
        .a = a, .b = b, .out = out, .values = values, .alpha = 1, .options = MULACC_OPTIONS_INIT};
}

product new_product(mulacc_type type, sizes size, const layout order[3], contents values) {
    /* In turn, because compilers evaluate arguments in different orders. */
    mulacc_tensor a = operand(type, SHAPE(size.m, size.k), order[0], values);
    mulacc_tensor b = operand(type, SHAPE(size.k, size.n), order[1], values);
    return product_of(a, b, operand(type, SHAPE(size.m, size.n), order[2], UNSET), values);
}

product dense_product(mulacc_type type, sizes size, int transposes, contents values) {
    layout order[3];
    for (int i = 0; i < 3; i++)
        order[i] = transposes >> i & 1 ? TRANSPOSED : ROW_MAJOR;
    return new_product(type, size, order, values);
}

product strided_product(mulacc_type type, sizes size, contents values) {
    layout order[3];
    for (int i = 0; i < 3; i++)
        order[i] = i < 2 ? random_input_layout() : random_output_layout();
    return new_product(type, size, order, values);
}

sizes random_sizes(int64_t limit) {
    int64_t size[3];
    for (int i = 0; i < 3; i++)
        size[i] = random_between(1, 1 + ((limit - 1) >> random_between(0, 2) * 2));
    return (sizes){size[0], size[1], size[2]};
}

mulacc_type random_float_type(void) { return float_types[random_between(0, FLOAT_TYPES - 1)]; }

shape random_broadcast(shape extent, int kept) {
    int dropped = random_between(0, 1) ? random_between(0, extent.rank - kept) : 0;
    shape result = {extent.rank - dropped, {0}};
    for (int axis = 0; axis < result.rank; axis++) {
        bool one = axis < result.rank - kept && random_between(0, 2) == 0;
        result.size[axis] = one ? 1 : extent.size[dropped + axis];
    }
    return result;
}

static mulacc_tensor random_term(const mulacc_tensor *out, bool in_place) {
    int64_t kind = random_between(0, 4);
    if (kind < 2)
        return (mulacc_tensor){0};
    if (kind == 2 && in_place)
        return *out;
    shape extent = random_broadcast(shape_of(out), 0);
    return operand(out->type, extent, random_input_layout(), REALS);
}

void add_random_epilogue(product *p, bool in_place) {
    static const double factors[] = {0, 1, 1, -1, 0.3, -1.7};
    p->alpha = factors[random_between(1, COUNT(factors) - 1)];
    p->beta = factors[random_between(0, COUNT(factors) - 1)];
    p->activation = all_activations[random_between(0, COUNT(all_activations) - 1)];
    p->clamp_min = -0.25;
    p->clamp_max = 0.75;
    p->c = random_term(&p->out, in_place);
    p->bias = random_term(&p->out, in_place);
    p->addend = random_term(&p->out, in_place);
    if (in_place)
        fill(&p->out, REALS);
    else if (!p->c.type)
        p->beta = 0;
}

static const mulacc_tensor *if_present(const mulacc_tensor *tensor) {
    return tensor->rank || tensor->data ? tensor : NULL;
}

mulacc_epilogue epilogue_of(const product *p) {
    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.activation = p->activation;
    epilogue.alpha = p->alpha;
    epilogue.beta = p->beta;
    epilogue.c = if_present(&p->c);
    epilogue.bias = if_present(&p->bias);
    epilogue.addend = if_present(&p->addend);
    epilogue.clamp_min = p->clamp_min;
    epilogue.clamp_max = p->clamp_max;
    return epilogue;
}

const mulacc_tensor *b_of(const product *p) {
    return p->packed ? mulacc_packed_tensor(p->packed) : &p->b;
}

mulacc_status product_run(const product *p) {
    mulacc_epilogue epilogue = epilogue_of(p);
    return mulacc_gemm(p->context, &p->a, b_of(p), &p->out, &epilogue, &p->options);
}

mulacc_status product_query(const product *p, mulacc_choice *choice) {
    mulacc_epilogue epilogue = epilogue_of(p);
    *choice = (mulacc_choice)MULACC_CHOICE_INIT;
    return mulacc_gemm_query(p->context, &p->a, b_of(p), &p->out, &epilogue, &p->options, choice);
}

void print_tensor(FILE *text, const char *name, const mulacc_tensor *tensor) {
    if (!tensor->type)
        return;
    fprintf(text, "\n%s: %s at %p, size/stride", name, element_of(tensor->type)->name,
            tensor->data);
    for (int axis = 0; axis < tensor->rank; axis++)
        fprintf(text, " %" PRId64 "/%" PRId64, tensor->size[axis], tensor->stride[axis]);
    const mulacc_quantization *q = tensor->quantization;
    if (q)
        fprintf(text, ", %s%s%sgroups of %" PRId64, q->scale ? "scales, " : "",
                q->zero ? "zero points, " : "", q->table ? "a table, " : "", q->group_size);
}

const char *product_text(const product *p) {
    static char buffer[2048];
    FILE *text = fmemopen(buffer, sizeof buffer, "w");
    mulacc_choice choice;
    if (product_query(p, &choice) == MULACC_OK)
        fprintf(text, "%s, %s, %d threads, ", choice.kernel, choice.method, choice.threads);
    fprintf(text, "flags %u, alpha %g, beta %g, activation %d", p->options.flags, p->alpha, p->beta,
            p->activation);
    print_tensor(text, "a", &p->a);
    print_tensor(text, p->packed ? "b, packed" : "b", &p->b);
    print_tensor(text, "out", &p->out);
    print_tensor(text, "c", &p->c);
    print_tensor(text, "bias", &p->bias);
    print_tensor(text, "addend", &p->addend);
    fclose(text);
    return buffer;
}

const char *product_fault(const product *p, mulacc_status (*run)(const product *p)) {
    return fault_against(p, expect_product(p), run);
}

const char *fault_against(const product *p, const expectation *expected,
                          mulacc_status (*run)(const product *p)) {
    static char fault[256];
    snapshot before = snapshot_take(&p->out);
    if (run(p) != MULACC_OK)
        return mulacc_error_message();
    const double *actual = values_of(&p->out);
    for (int64_t i = 0, count = shape_count(shape_of(&p->out)); i < count; i++)
        if (!is_close(actual[i], expected[i])) {
            snprintf(fault, sizeof fault, "output %" PRId64 " is %.17g, not within %.3Lg of %.17Lg",
                     i, actual[i], expected[i].error, expected[i].value);
            return fault;
        }
    return snapshot_holds(&before, &p->out) ? NULL : "it wrote outside the output";
}
