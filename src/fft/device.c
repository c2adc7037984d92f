/* Hands transforms to a back end, where a plan is only its problem. */
#include "fft/device.h"

#include "base/error.h"
#include "base/type.h"
#include "device/device.h"
#include "fft/plan.h"

mulacc_status mla_fft_plan_on_device(const mulacc_context *context,
                                     const struct fft_problem *problem, mulacc_fft_plan **result) {
    mulacc_fft_plan made = {
        .storage.allocator = context->allocator, .problem = *problem, .maker = *context};
    TRY(mla_device_fft(context, &made, NULL, NULL, NULL, &(mulacc_choice){0}));
    struct builder builder = {.context = context, .storage = &made.storage};
    mulacc_fft_plan *plan = mla_fft_allocate(&builder, sizeof made);
    if (!plan)
        return builder.status;
    *plan = made;
    *result = plan;
    return MULACC_OK;
}

mulacc_status mla_device_fft(const mulacc_context *context, const mulacc_fft_plan *plan,
                             const void *in, void *out, const mulacc_options *options,
                             mulacc_choice *choice) {
    const struct fft_problem *p = &plan->problem;
    *choice = (mulacc_choice){.threads = 1, .kernel = "none", .method = "none"};
    if (p->empty)
        return MULACC_OK;
    if (options) {
        TRY(mla_check_on_device(context, "x", in, p->in.type));
        TRY(mla_check_on_device(context, "out", out, p->out.type));
    }
    /* A query answers for a run in place if there can be one, since that needs no less. */
    struct device_fft fft = {.in = p->in, .out = p->out, .params = p->params, .halved = p->halved};
    fft.in.data = options ? (void *)in : NULL;
    fft.out.data = options ? out : p->in_place_fits ? NULL : &fft;
    return mla_device_run(context, BACKEND_FFT, TYPE_BIT(p->in.type) | TYPE_BIT(p->out.type), &fft,
                          options, choice);
}
