/* Loads a second build of mulacc, and switches between the two around each call of a family. */
#include "build.h"

#include "bench_config.h"
#include "plan.h"
#include "support.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

#define LINKED(name) .name = mulacc_##name,
build mulacc = {BUILD_FUNCTIONS(LINKED).blas_path = OWN_BLAS};

/* One build, and the row as its family has set it up there. */
typedef struct side {
    build functions;
    match game;
} side;

enum { LINKED_SIDE, BASELINE_SIDE, SIDES };
static side sides[SIDES];

static void *find(void *library, const char *path, const char *name) {
    void *function = dlsym(library, name);
    if (!function)
        fail("the baseline '%s' has no %s", path, name);
    return function;
}

void baseline_load(const char *path) {
    /* Without RTLD_DEEPBIND, its calls of its own public functions would reach the linked build. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
    if (!library)
        fail("cannot load the baseline '%s': %s", path, dlerror());
    build *baseline = &sides[BASELINE_SIDE].functions;
#define LOAD(name) *(void **)&baseline->name = find(library, path, "mulacc_" #name);
    BUILD_FUNCTIONS(LOAD)

    static char blas_path[4096];
    snprintf(blas_path, sizeof blas_path, "%s/compat/blas/libmulacc_blas.so",
             dirname(strdupa(path)));
    baseline->blas_path = blas_path;
    sides[LINKED_SIDE].functions = mulacc;
}

/* Switches to the side's build, and returns its subject. */
static const contender *enter(const side *own) {
    mulacc = own->functions;
    return own->game.contenders;
}

static void run(void *data, int64_t calls) {
    const contender *subject = enter(data);
    subject->run(subject->data, calls);
}

static void reset(void *data, bool whole) {
    const side *own = data;
    own->game.reset(enter(own)->data, whole);
}

static verdict check(void *data, bool whole, int64_t calls) {
    const side *own = data;
    return own->game.check(enter(own)->data, whole, calls);
}

void baseline_open(const bench_row *row, match *game) {
    for (side *own = sides; own < sides + SIDES; own++) {
        own->game = (match){0};
        enter(own);
        row->family->open(row, &own->game);
    }
    *game = sides[LINKED_SIDE].game;
    game->contenders[0] = (contender){game->contenders[0].name, run, &sides[LINKED_SIDE]};
    game->contenders[1] = (contender){"baseline", run, &sides[BASELINE_SIDE]};
    game->count = SIDES;
    game->reset = reset;
    game->check = check;
}

void baseline_close(const bench_row *row) {
    for (int i = SIDES - 1; i >= LINKED_SIDE; i--) {
        enter(&sides[i]);
        row->family->close(&sides[i].game);
    }
}
