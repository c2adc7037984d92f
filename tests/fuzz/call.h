/* Makes one call, and aborts unless it kept the promises that hold for every function. */
#ifndef FUZZ_CALL_H
#define FUZZ_CALL_H

#include "memory.h"
#include "operand.h"

/* For the next call. */
extern const mulacc_context *context;
extern const mulacc_options *options;
extern mulacc_choice *choice;

/* Chooses the three for an input, with flags from among `likely_flags` unless perturbed. */
void start_calls(uint32_t likely_flags);

/* Sometimes moves to another context, as when an object is used where it was not made. */
void perhaps_change_context(void);

void end_calls(void);

/* Each is whether the call succeeded. A QUERY may write results, but no tensor's element. The
 * arguments must exist beforehand. */
#define CALL(function, ...) (before_call(), after_call(#function, function(__VA_ARGS__), true))
#define QUERY(function, ...) (before_call(), after_call(#function, function(__VA_ARGS__), false))

/* Runs an operator that takes about `work` multiplications. Given too much, or operands that have
 * no memory, it runs only with a fault for which it must refuse. */
#define RUN(work, function, ...) (may_run(work) && CALL(function, context, __VA_ARGS__, options))

/* The same after its query, and perhaps in a workspace of the size that this reports. */
#define QUERY_AND_RUN(work, query, function, ...)                                                  \
    (choose_workspace(QUERY(query, context, __VA_ARGS__, options, choice)),                        \
     (void)RUN(work, function, __VA_ARGS__))

/* Whether to call a function that copies its operands into an object. */
bool may_copy(void);

void before_call(void);
bool after_call(const char *name, mulacc_status status, bool writes_outputs);
bool may_run(double work);
void choose_workspace(bool query_succeeded);

void require(bool promise, const char *otherwise);

/* Lists how often each function has succeeded and been refused. */
void print_tally(void);

#endif
