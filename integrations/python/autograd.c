#include "autograd.h"

struct torch mla_python_torch;

/* Takes the reference to an answer, or the exception in its place. */
static bool is_no(const struct host *host, struct object *answer) {
    if (!answer)
        host->python.clear_error();
    host->python.release(answer);
    return answer == host->no;
}

bool mla_torch_must_know(const struct host *host, const struct key *key) {
    const struct python *python = &host->python;
    const struct torch *torch = &mla_python_torch;

    if (!is_no(host, python->call(torch->has_function_mode, NULL)))
        return true;

    /* Tangents exist only inside a dual level. */
    struct object *level = python->dict_item(torch->forward_mode, torch->level);
    if (!level || python->as_integer(level, &(int){0}) >= 0)
        return true;
    if (is_no(host, python->call(torch->is_grad_enabled, NULL)))
        return false;
    for (int i = 0; i < key->operand_count; i++) {
        if (key->tensors >> i & 1 &&
            !is_no(host, python->attribute(key->operands[i].object, torch->requires_grad)))
            return true;
    }
    return false;
}

bool mla_advance_versions(const struct host *host, const struct key *key, unsigned written) {
    const struct python *python = &host->python;
    struct object *tensors = python->new_tuple(__builtin_popcount(written));
    if (!tensors)
        return false;
    for (int i = 0, count = 0; i < key->operand_count; i++) {
        if (written >> i & 1) {
            python->retain(key->operands[i].object);
            python->set_tuple_item(tensors, count++, key->operands[i].object);
        }
    }
    struct object *answer = python->call(mla_python_torch.increment_version, tensors, NULL);
    python->release(tensors);
    python->release(answer);
    return answer;
}
