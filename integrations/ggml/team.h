/* Lends mulacc the threads that ggml has started for a graph, whether they are OpenMP's or its own.
 * All of them enter a custom node. The first calls mulacc, and the others serve those calls. */
#ifndef MULACC_GGML_TEAM_H
#define MULACC_GGML_TEAM_H

#include <mulacc/mulacc.h>
#include <stdatomic.h>

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it prevents false sharing */
struct team {
    mulacc_context *context;
    int threads;

    /* The latest job, behind a sequence lock. Only the first thread writes this cache line. */
    _Alignas(64) atomic_uint sequence;
    _Atomic(mulacc_team_work *) work;
    _Atomic(void *) job;
    _Atomic(const void *) finished; /* the node that the others may leave */
};

/* For the first thread: makes team->context one of this many threads. */
mulacc_status lead_team(struct team *team, int threads);

/* For the others. It returns once `node` is in team->finished. */
void serve_team(struct team *team, int thread, const void *node);

#endif
