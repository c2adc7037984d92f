/* Each activation against libm, over the whole range of each type. */
#include "support/assertions.h"
#include "support/reference.h"

#include <fenv.h>
#include <math.h>

enum { DENSE = 6000, MAX_INPUTS = 2 * DENSE + 16000 };

/* A [1, n] matrix: even steps across all that is curved, and every binade of the type. */
static mulacc_tensor finite_inputs(mulacc_type type) {
    const element_type *element = element_of(type);
    double *x = operand_memory(2 * MAX_INPUTS * sizeof *x);
    int64_t n = 0;
    for (int i = 0; i < DENSE; i++) {
        x[n++] = 10.0 * i / DENSE;
        x[n++] = 1.1 * -log(element->min_subnormal) * i / DENSE;
    }
    for (int power = ilogb(element->min_subnormal); power <= ilogb(element->max); power++) {
        x[n++] = ldexp(1, power);
        x[n++] = ldexp(1 + random_between(1, 999) / 1000.0, power);
    }
    x[n++] = element->max;
    for (int64_t i = 0; i < n; i++)
        x[n + i] = -x[i];
    return operand_from(type, SHAPE(1, 2 * n), x);
}

/* Returns the floating-point flags that activating 1 times `x` raised. */
static int check_activation(mulacc_activation activation, mulacc_tensor x) {
    mulacc_tensor one = operand(x.type, SHAPE(1, 1), ROW_MAJOR, ONES);
    product p = product_of(one, x, operand(x.type, shape_of(&x), ROW_MAJOR, UNSET), ONES);
    p.context = context_with(1, NULL); /* a worker's flags would not be seen */
    p.activation = activation;
    p.clamp_min = -1.5;
    p.clamp_max = 6;
    feclearexcept(FE_ALL_EXCEPT);
    assert_ok(product_run(&p));
    int flags = fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO);

    const double *inputs = values_of(&x), *outputs = values_of(&p.out);
    for (int64_t i = 0; i < x.size[1]; i++) {
        expectation y = expect_activation(&p, inputs[i]);
        if (!is_close(outputs[i], y)) {
            cr_expect_fail("%s activation %d of %.17g is %.17g, not within %.3Lg of %.17Lg",
                           element_of(x.type)->name, activation, inputs[i], outputs[i], y.error,
                           y.value);
            break;
        }
    }
    return flags;
}

Test(activations, finite_inputs_are_accurate_and_raise_no_flag) {
    for (int t = 0; t < FLOAT_TYPES; t++) {
        mulacc_tensor x = finite_inputs(float_types[t]);
        for (int i = 0; i < COUNT(all_activations); i++) {
            int flags = check_activation(all_activations[i], x);
            cr_expect(flags == 0, "%s activation %d raised flags %#x", element_of(x.type)->name,
                      all_activations[i], flags);
        }
    }
}

Test(activations, nan_stays_and_infinities_give_the_limits) {
    const double special[] = {NAN, 1, INFINITY, -2, -INFINITY, 0, -NAN};
    double x[10 * COUNT(special)];
    for (int i = 0; i < COUNT(x); i++)
        x[i] = special[i % COUNT(special)];
    for (int t = 0; t < FLOAT_TYPES; t++)
        for (int i = 0; i < COUNT(all_activations); i++)
            check_activation(all_activations[i],
                             operand_from(float_types[t], SHAPE(1, COUNT(x)), x));
}
