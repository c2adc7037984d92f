/* Runs one primitive of oneDNN 3 on weights that it has reordered beforehand. Its C interface is
 * declared here, so that no header of its is needed. */
#ifndef BENCH_ONEDNN_H
#define BENCH_ONEDNN_H

#include "peers.h"

#include <mulacc/mulacc.h>

typedef struct onednn onednn;

/* Calls dnnl_`name`, which returns a status and has the parameters `types`. */
#define DNNL(rival, name, types, ...)                                                              \
    ((int(*) types)peer_function(rival, "dnnl_" name))(__VA_ARGS__)

/* Fails unless the status is success. */
void onednn_require(int status);

/* Makes a primitive's description from those of its source, weights and destination, and returns
 * oneDNN's status. */
typedef int onednn_describer(const peer *rival, const void *data, void *engine,
                             void *const *operand, void **description);

typedef struct onednn_task {
    mulacc_tensor source, weights, destination;
    mulacc_tensor scales; /* of the weights, if its type is not 0 */
    int copies;
    onednn_describer *describe;
    const void *data;
} onednn_task;

bool is_onednn(const peer *rival);

/* Returns false if oneDNN has only reference code for the task. */
bool onednn_enter(const peer *rival, const onednn_task *task, entrant *result);

#endif
