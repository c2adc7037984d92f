/* Activations' gradients, random numbers and dropout, as a back end takes them. It is C and C++. */
#ifndef MLA_NN_ELEMENTWISE_DEVICE_H
#define MLA_NN_ELEMENTWISE_DEVICE_H

#include "nn/device.h"

/* The `function` of a device_elementwise may also be this plus an activation. OUT is then Y times
 * the activation's derivative at X. */
enum { GRADIENT_OFFSET = 1024 };

/* The constants of Philox4x32-10 are those of Salmon and others (SC 2011). */
enum { PHILOX_ROUNDS = 10 };
#define PHILOX_MULTIPLIER_0 0xD2511F53U
#define PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define PHILOX_KEY_STEP_0 0x9E3779B9U
#define PHILOX_KEY_STEP_1 0xBB67AE85U

enum distribution {
    RANDOM_BITS,
    RANDOM_UNIFORM, /* offset + scale u for u in [0, 1), but at most `ceiling` */
    RANDOM_NORMAL,  /* offset + scale z for a standard normal z */
    RANDOM_DROPOUT  /* `scale` if the word is at least `threshold`, and else 0 */
};

/* An input that a kernel draws from Philox and does not read from memory. */
struct random_input {
    enum distribution distribution;
    float offset, scale, ceiling;
    uint32_t threshold;
    mulacc_philox philox;
};

/* OUT is the drawn value, times X if that is present. It must have the CPU's bits, which
 * kernels/random.c defines. The offsets of INDEX are the elements' numbers in the sequence. */
struct device_random {
    struct random_input random;
    double a, b; /* as the caller gave them; dropout's p is `a` */
    char *data[AT_X + 1];
    mulacc_type type[AT_X + 1];
    struct device_loops loops;
};

#endif
