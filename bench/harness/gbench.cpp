// Glue between the C harness and Google Benchmark.
#include "gbench.h"

#include <benchmark/benchmark.h>

#include <fstream>
#include <sstream>
#include <string>

struct gbench_state {
    benchmark::State &state;
};

void gbench_register(const char *name, gbench_case *run, const void *data) {
    const auto body = [=](benchmark::State &state) {
        gbench_state wrapped{state};
        while (state.KeepRunning())
            state.SetIterationTime(run(&wrapped, data));
    };
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns the case.
    benchmark::RegisterBenchmark(name, body)->Iterations(1)->UseManualTime();
}

void gbench_context(const char *key, const char *value) { benchmark::AddCustomContext(key, value); }

void gbench_counter(gbench_state *state, const char *owner, const char *name, double value) {
    state->state.counters[std::string(owner) + "." + name] = value;
}

void gbench_label(gbench_state *state, const char *label) { state->state.SetLabel(label); }

void gbench_error(gbench_state *state, const char *message) { state->state.SkipWithError(message); }

bool gbench_run(char *program, const char *json_path) {
    int argc = 1;
    benchmark::Initialize(&argc, &program);

    // Kept in memory, so that a run that is cut short leaves an earlier file as it was.
    std::ostringstream json;
    benchmark::JSONReporter reporter;
    reporter.SetOutputStream(&json);
    benchmark::RunSpecifiedBenchmarks(&reporter, "all");
    benchmark::Shutdown();
    if (json_path == nullptr)
        return true;

    std::ofstream file(json_path);
    file << json.str();
    file.close();
    return file.good();
}
