/* The part of Google Benchmark that the harness uses, for C. */
#ifndef BENCH_GBENCH_H
#define BENCH_GBENCH_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gbench_state gbench_state;

/* A case runs once and returns the seconds to record as its time. It keeps its own clock because
 * Google Benchmark's cannot alternate two functions within one case. */
typedef double gbench_case(gbench_state *state, const void *data);

void gbench_register(const char *name, gbench_case *run, const void *data);

/* Adds a fact about the whole run to the JSON's "context". */
void gbench_context(const char *key, const char *value);

/* For a running case. A counter is stored as "owner.name". */
void gbench_counter(gbench_state *state, const char *owner, const char *name, double value);
void gbench_label(gbench_state *state, const char *label);
void gbench_error(gbench_state *state, const char *message);

/* Runs the cases in order. Only then, and unless `json_path` is NULL, replaces that file with the
 * results. Returns false if it could not be written. */
bool gbench_run(char *program, const char *json_path);

#ifdef __cplusplus
}
#endif
#endif
