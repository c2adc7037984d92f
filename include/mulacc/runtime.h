/* What every operator shares: statuses, contexts and per-call options.
 *
 * A struct that starts with `struct_size` only ever grows at its end. Initialise it with its
 * MULACC_..._INIT macro and then set the members you need. A struct from a newer header is
 * accepted if the members that this library does not know are zero.
 *
 * Every function may be called from any number of threads at once. */
#ifndef MULACC_RUNTIME_H
#define MULACC_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define MULACC_API __attribute__((visibility("default")))

/* The version of these headers. The number is 10000 * major + 100 * minor + patch. */
#define MULACC_VERSION 10000
#define MULACC_VERSION_STRING "1.0.0"

#ifdef __cplusplus
extern "C" {
#endif

/* The version number of the library that is loaded, which may be later than MULACC_VERSION. */
MULACC_API int32_t mulacc_version(void);

/* The result of a call. A call that fails has written nothing, unless with MULACC_ERROR_DEVICE. A
 * later version may add statuses, and may accept what this one refuses. */
typedef int32_t mulacc_status;
enum {
    MULACC_OK = 0,
    MULACC_ERROR_ARGUMENT = 1,    /* a pointer, size, shape, stride or option breaks a rule */
    MULACC_ERROR_TYPE = 2,        /* an unknown type, or types that do not go together */
    MULACC_ERROR_UNSUPPORTED = 3, /* a valid request that this build or device cannot serve */
    MULACC_ERROR_MEMORY = 4,      /* an allocation failed */
    MULACC_ERROR_ENVIRONMENT = 5, /* a MULACC_* environment variable has a bad value */
    MULACC_ERROR_INDEX = 6,       /* an element of a tensor of indices is out of range */

    MULACC_ERROR_NO_BACKEND = 7,     /* libmulacc_cuda.so is not installed */
    MULACC_ERROR_NO_DRIVER = 8,      /* the NVIDIA driver is missing or too old */
    MULACC_ERROR_NO_DEVICE = 9,      /* there is no GPU, or none with that index */
    MULACC_ERROR_POINTER = 10,       /* an operand is not on the context's device */
    MULACC_ERROR_DEVICE_MEMORY = 11, /* an allocation on a GPU failed */
    MULACC_ERROR_FORKED = 12,        /* the process was forked after CUDA had started */
    MULACC_ERROR_DEVICE = 13         /* CUDA reported another error */
};

/* Why this thread's latest failed call failed: the argument, its value and the rule. The text is
 * empty before any failure, and stays valid until the thread's next one. */
MULACC_API const char *mulacc_error_message(void);

/* Where operators run, and with what. A context is immutable and may be shared between threads.
 * NULL is the default CPU context wherever a context is asked for. */
typedef struct mulacc_context mulacc_context;

typedef int32_t mulacc_device_type;
enum { MULACC_DEVICE_CPU = 0, MULACC_DEVICE_CUDA = 1 };

enum { MULACC_MAX_THREADS = 1024 };

/* Lends the program's own threads to a call, through mulacc_context_options.run_team.
 *
 * It should have each of `threads` threads call work(job, i), with its own i from 0 to threads - 1.
 * The calls never wait for each other, so it may make them in any order, on any threads, the
 * calling one included. It may leave out any or all: once it returns, the calling thread does what
 * is left. It may also return at once, with the calls still queued. The library then waits only for
 * those that have begun, and one that begins after the operator has returned does nothing. The
 * results have the same bits in every case.
 *
 * It runs on the thread that called the operator, perhaps several times in one call, and so on
 * several threads at once if they share the context. If one of the pool's own tasks calls an
 * operator, it runs inside that task; a pool that does not allow that should then just return.
 * It must return normally, and on the same thread. */
typedef void mulacc_team_work(void *job, int32_t thread);
typedef void mulacc_run_team(void *pool, int32_t threads, mulacc_team_work *work, void *job);

typedef struct mulacc_context_options {
    uint32_t struct_size;
    mulacc_device_type device_type; /* see device.h for GPUs */
    int32_t device_index;           /* which device of that type; 0 for the CPU */
    int32_t threads;                /* 1 to MULACC_MAX_THREADS, or 0 for the process's default */

    /* The highest instruction set to use: "scalar", "avx2", "avx512" or "neon". It can only lower
     * the cap that MULACC_ISA sets. A name from another architecture leaves "scalar". */
    const char *isa;

    /* Both or neither. They serve the context and the objects made with it, and must stay usable
     * until the last of those is destroyed. `allocate` returns NULL on failure. Scratch memory
     * does not come from here: see mulacc_options.workspace. */
    void *(*allocate)(void *user, size_t size, size_t alignment);
    void (*release)(void *user, void *memory);
    void *user;

    /* Features not to use, besides those in MULACC_DISABLE: names as in mulacc_info.features,
     * separated by spaces or commas. Disabling one also disables those that build on it.
     * On a GPU, "wgmma" leaves the kernels that any from sm_80 on can run. */
    const char *disable;

    /* The program's own thread pool. With `run_team`, calls on this context start no thread and use
     * no OpenMP. Set `threads` to the pool's size, counting the caller if it helps. `pool` is
     * handed to `run_team`, and must stay usable while calls are made. A GPU's context ignores
     * both. */
    mulacc_run_team *run_team;
    void *pool;
} mulacc_context_options;

#define MULACC_CONTEXT_OPTIONS_INIT                                                                \
    { sizeof(mulacc_context_options), 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* `options` may be NULL. Objects made with a context may outlive it. */
MULACC_API mulacc_status mulacc_context_create(const mulacc_context_options *options,
                                               mulacc_context **context);

/* Does nothing for NULL. */
MULACC_API void mulacc_context_destroy(mulacc_context *context);

/* Sets the process's default thread count. 0 restores the initial one: MULACC_NUM_THREADS, else
 * OpenMP's count or the CPUs'. No call uses more than it has CPUs. OpenMP's settings are kept. */
MULACC_API mulacc_status mulacc_set_num_threads(int32_t threads);

/* What a context runs on. The strings last as long as the library is loaded. */
typedef struct mulacc_info {
    uint32_t struct_size;
    int32_t threads;      /* that a large call from this thread would use now */
    const char *version;  /* "major.minor.patch" */
    const char *isa;      /* the instruction set in use, after any cap; or "cuda" */
    const char *features; /* that the CPU and operating system offer, separated by spaces */
    int64_t l2_bytes;     /* the size of one core's second-level cache, as used for blocking */
} mulacc_info;

#define MULACC_INFO_INIT                                                                           \
    { sizeof(mulacc_info), 0, NULL, NULL, NULL, 0 }

MULACC_API mulacc_status mulacc_get_info(const mulacc_context *context, mulacc_info *info);

/* Bits of mulacc_options.flags. */
enum {
    /* Each output has the same bits on every CPU, whatever the layouts, the batch size and the
     * other rows and columns of the call. The thread count never matters, even without it. On a
     * GPU the same holds, with bits of its own. The bits may change between versions. */
    MULACC_REPRODUCIBLE = 1,

    /* A product of two f32 or tf32 factors first rounds both to TF32, as a GPU's Tensor Cores do.
     * On a CPU this shows the GPU's accuracy, and is no faster. Other products ignore it. */
    MULACC_ROUND_TO_TF32 = 2,

    /* A product of float `a` and integer `b` first quantises `a` to s8, and multiplies integers.
     * Each row of `a` gets a scale for each group or block of `b`, or else for each 128 elements.
     * A `b` of u4 may not have a table. Other products, and those with FP8 weights, ignore it. */
    MULACC_QUANTIZE_A = 4,

    /* A complex product uses the conjugate of that factor. Real products ignore them, and the
     * operators of fft.h and signal.h refuse them. */
    MULACC_CONJUGATE_A = 8,
    MULACC_CONJUGATE_B = 16,

    /* On a GPU, a product of two finite f32 factors may be made of three TF32 products, for at
     * most twice the error of f32 arithmetic. Other products, and the CPU, ignore it. */
    MULACC_SPLIT_TF32 = 32,

    /* On the CPU, a large f32 or f64 product may use one level of Strassen's algorithm. An output's
     * error is then bounded by the largest elements of `a` and `b`, not by those that it sums, and
     * an infinity or NaN can reach other outputs. Other calls, and a GPU, ignore it. */
    MULACC_STRASSEN = 64
};

/* How one call runs. NULL means all the defaults. */
typedef struct mulacc_options {
    uint32_t struct_size;
    uint32_t flags;
    void *stream; /* the device's queue; NULL on the CPU, where a call returns when it is done */

    /* Scratch memory for this call, at any alignment and of at least the size that the operator's
     * query reports. With NULL the call uses an arena for each thread, which the library keeps for
     * later calls. Only long FFTs and gradients need over 8 MiB a thread. Over 64 MiB is not kept.
     * On a GPU it is that GPU's memory, and NULL borrows some in the stream's order. */
    void *workspace;
    uint64_t workspace_bytes;
} mulacc_options;

#define MULACC_OPTIONS_INIT                                                                        \
    { sizeof(mulacc_options), 0, NULL, NULL, 0 }

/* What an operator would do. Each that can use a workspace has a function with `_query` after its
 * name, which takes its arguments and then this. A query checks them, but for the workspace and
 * the values of the elements, and neither reads nor writes an element. */
typedef struct mulacc_choice {
    uint32_t struct_size;
    int32_t threads;
    uint64_t workspace_bytes; /* for this thread count; may be 0 */
    const char *kernel;       /* such as "avx512_f32"; for people to read, and may change */
    const char *method;       /* such as "tiled"; likewise */
} mulacc_choice;

#define MULACC_CHOICE_INIT                                                                         \
    { sizeof(mulacc_choice), 0, 0, NULL, NULL }

#ifdef __cplusplus
}
#endif
#endif
