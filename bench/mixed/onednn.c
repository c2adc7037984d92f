/* oneDNN 3's matmul. */
#include "harness/onednn.h"

#include "entrant.h"

static int describe(const peer *rival, const void *data, void *engine, void *const *operand,
                    void **description) {
    (void)data;
    return DNNL(rival, "matmul_primitive_desc_create",
                (void **, void *, void *, void *, void *, void *, void *), description, engine,
                operand[0], operand[1], NULL, operand[2], NULL);
}

bool enter_onednn(const peer *rival, const mixed_product *product, entrant *result) {
    const onednn_task task = {product->a, product->b, product->out, .copies = product->copies,
                              .describe = describe};
    return is_onednn(rival) && onednn_enter(rival, &task, result);
}
