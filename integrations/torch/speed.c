/* The thresholds were fitted with bench/torch/calls.py, on Zen 5 against PyTorch 2.16. */
#include "speed.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "host.h"

/* PyTorch uses AMX wherever the CPU has it, and mulacc only on request. */
EXPORTED bool mla_torch_has_amx;

/* The check at start-up sets this, since its calls are tiny. */
EXPORTED atomic_bool mla_torch_takes_slow_calls;

void look_at_cpu(void) {
#ifdef __x86_64__
    enum { AMX_BF16 = 1 << 22 };
    unsigned unused, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    mla_torch_has_amx = features & AMX_BF16;
#endif
}

/* As after torch.set_float32_matmul_precision("medium"). Only AMX gains from that. */
static bool may_round_f32(enum family family) {
    enum { ONEDNN = 2, FULL_PRECISION = 1 };
    return family != ATTENTION &&
           host.f32_precision(host.settings(), ONEDNN, family) > FULL_PRECISION;
}

enum verdict judge_type(enum family family, mulacc_type type) {
    switch (type) {
    case MULACC_F64:
        return SERVED;
    case MULACC_F32:
        return mla_torch_has_amx && may_round_f32(family) ? LEFT_FOR_AMX : SERVED;
    case MULACC_BF16:
    case MULACC_F16:
        return mla_torch_has_amx ? LEFT_FOR_AMX : SERVED;
    default: /* The stable interface does not say whether a complex tensor is conjugated. */
        return LEFT_FOR_TYPE;
    }
}

static enum verdict unless(bool is_slower) {
    return is_slower && !mla_torch_takes_slow_calls ? LEFT_FOR_SPEED : SERVED;
}

enum verdict judge_product(const mulacc_tensor *a, const mulacc_tensor *b) {
    const int last = a->rank - 1;
    const double m = (double)a->size[last - 1], k = (double)a->size[last];
    const double n = (double)b->size[last];
    const double work = (last == 2 ? (double)a->size[0] : 1) * m * n * k;
    return unless(work < 1024);
}

enum verdict judge_convolution(const mulacc_tensor *x, const mulacc_tensor *w,
                               const mulacc_tensor *y, const mulacc_conv_params *params) {
    (void)x, (void)w, (void)y, (void)params;
    return unless(false);
}
