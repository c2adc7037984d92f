/* Replays plans on described machines with 8, 64 and 192 cores. These are models, which use the
 * library's own plans and its own way of dealing tasks. They measure no speed. */
#include "support/assertions.h"

#include <stdio.h>

#include "fft/plan.h"
#include "gemm/run/driver.h"
#include "gemm/validate.h"
#include "linalg/team.h"
#include "runtime/seats.h"

enum { MACHINES = 4 };

static const struct cpu *const machines = (const struct cpu[MACHINES]){
    {.l2_bytes = MIB / 2, .l3_bytes = 16 * MIB, .cpus = 8, .cpus_per_l3 = 4},
    {.l2_bytes = MIB / 2, .l3_bytes = 32 * MIB, .cpus = 64, .cpus_per_l3 = 8},
    {.l2_bytes = 2 * MIB, .l3_bytes = 64 * MIB, .cpus = 64, .cpus_per_l3 = 32},
    {.l2_bytes = MIB, .l3_bytes = 32 * MIB, .cpus = 192, .cpus_per_l3 = 16}};

enum { MOST_CORES = 192, MOST_TASKS = 8192 };

/* ---- The event model ---- */

struct replay {
    double balance;           /* the share of the team's capacity that went into tasks */
    int l3[MOST_TASKS];       /* where each task ran */
    double begin[MOST_TASKS]; /* and when */
};

/* Threads lie anywhere on the machine, and start in any order. One runs at `speed`. */
static void replay(const struct cpu *machine, int threads, const double *cost, int64_t tasks,
                   double speed, struct replay *result) {
    static struct deal deal;
    static struct whereabouts team;
    struct player player[MOST_CORES] = {0};
    double free_at[MOST_CORES] = {0}, total = 0, end = 0;
    int core[MOST_CORES] = {0};
    const int seats = (int)min64(threads, tasks), slow = (int)random_between(0, seats - 1);
    cr_assert(tasks <= MOST_TASKS);
    for (int i = 0; i < machine->cpus; i++) {
        const int64_t other = random_between(0, i);
        core[i] = other == i ? i : core[other];
        core[other] = i;
    }
    for (int call = 0; call < 2; call++) /* The first finds out where the threads are. */
        for (int t = 0; t < seats; t++) {
            player[t] = (struct player){
                seat_of(&team, seats, t, (uint8_t)(core[t] / machine->cpus_per_l3)), 0};
            free_at[t] = cost[0] * 1e-6 * (double)random_between(0, 1000);
        }
    deal_tasks(&deal, tasks, seats);
    for (int64_t done = 0; done < tasks; done++) {
        int t = 0;
        for (int other = 1; other < seats; other++)
            t = free_at[other] < free_at[t] ? other : t;
        const int64_t task = take_task(&deal, &player[t]);
        cr_assert(task >= 0);
        result->l3[task] = core[t] / machine->cpus_per_l3;
        result->begin[task] = free_at[t];
        free_at[t] += cost[task] / (t == slow ? speed : 1);
        total += cost[task];
        end = fmax(end, free_at[t]);
    }
    result->balance = total / (threads - 1 + speed) / end;
}

/* With equal cores, and the worst with one at a half to nine tenths of the speed. */
struct balance {
    double equal, unequal;
};

static struct balance balance_of(const struct cpu *machine, int threads, const double *cost,
                                 int64_t tasks) {
    static const double speeds[] = {0.5, 0.7, 0.9};
    static struct replay r;
    replay(machine, threads, cost, tasks, 1, &r);
    struct balance balance = {r.balance, 1};
    for (int i = 0; i < COUNT(speeds); i++) {
        replay(machine, threads, cost, tasks, speeds[i], &r);
        balance.unequal = fmin(balance.unequal, r.balance);
    }
    return balance;
}

/* ---- The general means ---- */

Test(many_cores, neighbouring_tasks_run_on_one_l3) {
    static double cost[MOST_TASKS];
    static struct replay r;
    for (const struct cpu *machine = machines; machine < machines + MACHINES; machine++) {
        const int tasks = 5 * machine->cpus;
        for (int task = 0; task < tasks; task++)
            cost[task] = 1;
        replay(machine, machine->cpus, cost, tasks, 1, &r);
        for (int task = 0; task < tasks; task++)
            cr_assert(r.l3[task] == task % machine->cpus / machine->cpus_per_l3);
    }
}

Test(many_cores, work_that_cuts_freely_is_balanced) {
    static double cost[MOST_TASKS];
    for (int i = 0; i < 60; i++) {
        const struct cpu *machine = &machines[i % MACHINES];
        const double ns = machine->cpus * 1e3 * (double)(64 << random_between(0, 8));
        const int64_t units = machine->cpus * random_between(100, 1000);
        const int threads = threads_for(ns, machine->cpus);
        const int64_t tasks = tasks_for(ns, threads, units);
        for (int64_t task = 0; task < tasks; task++) {
            const struct range share = even_share(units, 1, task, tasks);
            cost[task] = (double)(share.end - share.begin);
        }
        const struct balance balance = balance_of(machine, threads, cost, tasks);
        cr_expect(threads == machine->cpus && fmin(balance.equal, balance.unequal) >= 0.9,
                  "%d tasks on %d threads: %.2f and %.2f", (int)tasks, threads, balance.equal,
                  balance.unequal);
    }
}

static int64_t log_uniform(double low, double high) {
    return llround(low * pow(high / low, (double)random_between(0, 1000) / 1000));
}

Test(many_cores, offering_more_threads_never_gives_a_transform_fewer) {
    for (int i = 0; i < 40; i++) {
        const mulacc_tensor lines =
            mulacc_matrix(NULL, MULACC_CF32, log_uniform(1, 1000), log_uniform(16, 100000));
        mulacc_fft_plan *plan;
        assert_ok(mulacc_fft_plan_create(NULL, &lines, &lines, NULL, NULL, &plan));
        for (int offered = 2; offered <= MOST_CORES; offered++)
            cr_assert(mla_fft_scratch(plan, offered).threads >=
                      mla_fft_scratch(plan, offered - 1).threads);
        mulacc_fft_plan_destroy(plan);
    }
}

/* ---- Products ---- */

struct product {
    struct gemm_problem problem;
    struct gemm_plan plan;
};

/* Selection reads no element, so the operands need no memory. */
static void plan_product(const struct cpu *machine, sizes size, mulacc_type type, int transposes,
                         int threads, struct product *product) {
    const mulacc_context *context = NULL;
    assert_ok(mla_resolve_context(&context));
    const int64_t rows[] = {size.m, size.k, size.m}, columns[] = {size.k, size.n, size.n};
    mulacc_tensor t[3];
    for (int i = 0; i < 3; i++) {
        t[i] = transposes >> i & 1 ? transposed(unmapped(type, SHAPE(columns[i], rows[i]), i + 1))
                                   : unmapped(type, SHAPE(rows[i], columns[i]), i + 1);
    }
    product->problem = (struct gemm_problem){0};
    assert_ok(mla_gemm_validate(context, &t[0], &t[1], &t[2], NULL, 0, false, &product->problem));
    struct cpu cpu = *machine;
    cpu.features = context->cpu.features;
    mla_gemm_select(&product->problem, &cpu, threads, &product->plan);
}

static int64_t tasks_of(const struct gemm_plan *plan) {
    return plan->runs ? plan->runs
                      : plan->row_tasks * plan->column_tasks * max64(1, plan->split_chunks);
}

Test(many_cores, offering_more_threads_never_gives_a_product_fewer) {
    for (int i = 0; i < 200; i++) {
        const struct cpu *machine = &machines[i % MACHINES];
        const sizes size = {log_uniform(1, 4096), log_uniform(1, 8192), log_uniform(1, 8192)};
        int team = 1;
        int64_t busy = 1;
        for (int offered = 2; offered <= machine->cpus; offered++) {
            struct product p;
            plan_product(machine, size, MULACC_F32, i / 4 % 4, offered, &p);
            const int64_t with_tasks = min64(p.plan.scratch.threads, tasks_of(&p.plan));
            /* A grid may leave out a few, where they would not shorten its longest task. */
            cr_assert(p.plan.scratch.threads >= team && 2 * with_tasks >= busy,
                      "%dx%dx%d has tasks for %d of %d threads", (int)size.m, (int)size.n,
                      (int)size.k, (int)with_tasks, offered);
            team = p.plan.scratch.threads;
            busy = max64(busy, with_tasks);
        }
    }
}

Test(many_cores, a_products_team_follows_its_work) {
    static const struct {
        sizes size;
        int least, most;
    } table[] = {{{1, 576, 576}, 3, 16}, {{144, 144, 144}, 4, 32}, {{2048, 2048, 2048}, 192, 192}};
    for (int i = 0; i < COUNT(table); i++) {
        struct product p;
        plan_product(&machines[3], table[i].size, MULACC_F32, 2, 192, &p);
        const int threads = p.plan.scratch.threads;
        cr_expect(threads >= table[i].least && threads <= table[i].most, "row %d has %d threads", i,
                  threads);
    }
}

static double length_of(struct range range) { return (double)(range.end - range.begin); }

/* The elements that a block of the output brings into an L2, where a panel of `resident` columns
 * stays while the rows go by in blocks of `passing`. Accumulators stay only if all of a chunk fits.
 */
static double into_l2(double rows, double columns, double resident, double passing,
                      const struct product *p, const struct cpu *machine) {
    const double k = (double)p->problem.k, kc = (double)p->plan.kc;
    const double height = fmin(rows, passing), width = fmin(columns, resident);
    const bool stay =
        ((height + width) * kc + height * width) * p->plan.base->bytes <= (double)machine->l2_bytes;
    return rows * k * ceil(columns / resident) + columns * k * ceil(rows / passing) +
           rows * columns * (stay ? 1 : ceil(k / kc));
}

/* BLIS gives each thread one block of the output. It packs its own rows of A, which stay in L2, and
 * a share of the columns of B, which stay in L3. Its blocks here take as much of L2 as our panels,
 * and it gets the best grid for each level of cache. */
enum { BLIS_COLUMNS = 4080 };

struct traffic {
    double l2, l3;
};

static struct traffic traffic_of_blis(const struct product *p, const struct cpu *machine) {
    const double m = (double)p->problem.m, n = (double)p->problem.n, k = (double)p->problem.k;
    const int threads = machine->cpus, sharers = machine->cpus_per_l3;
    struct traffic best = {INFINITY, INFINITY};
    for (int down = 1; down <= threads; down++) {
        if (threads % down)
            continue;
        const double rows = m / down, columns = n * down / threads;
        const double each = into_l2(columns, rows, (double)p->plan.nc, BLIS_COLUMNS, p, machine);
        best.l2 = fmin(best.l2, threads * each + 2 * k * n);
        if (down % sharers) /* The cores of one L3 share columns of B. */
            continue;
        const double height = rows * sharers, width = fmin(columns, BLIS_COLUMNS);
        const bool stay = height * width * p->plan.base->bytes <= (double)machine->l3_bytes / 2;
        best.l3 = fmin(best.l3, (height * k * ceil(columns / width) + columns * k +
                                 height * columns * (stay ? 1 : ceil(k / (double)p->plan.kc))) *
                                    threads / sharers);
    }
    return best;
}

/* A block of the output, and the task that computes it. */
struct piece {
    struct range rows, columns;
    int64_t task;
};

/* Also adds the area of each piece to its task's cost, and returns how many there are. */
static int64_t list_pieces(const struct product *p, struct piece *piece, double *cost) {
    int64_t count = 0;
    double area = 0;
    for (int64_t task = 0; task < tasks_of(&p->plan); task++) {
        struct block b;
        mla_gemm_start_task(&b, &p->problem, &p->plan, p->plan.runs ? 0 : task, NULL);
        cost[task] = 0;
        for (int64_t column = 0;
             p->plan.runs ? mla_gemm_next_piece(&b, task, &column) : !column++;) {
            cr_assert(count < MOST_TASKS);
            piece[count++] = (struct piece){b.rows, b.columns, task};
            cost[task] += length_of(b.rows) * length_of(b.columns);
        }
        area += cost[task];
    }
    cr_assert(area == (double)(p->problem.m * p->problem.n));
    return count;
}

/* Trims from `own` an end that `other` covers. */
static struct range without(struct range own, struct range other) {
    if (other.begin <= own.begin)
        own.begin = min64(own.end, max64(own.begin, other.end));
    else if (other.end >= own.end)
        own.end = min64(own.end, other.begin);
    return own;
}

/* What of a piece no other brings into its L3 that began within so many times its task's time. */
static struct piece fresh_part(const struct replay *r, const struct piece *piece,
                               const struct piece *own, const double *cost, double window) {
    struct piece fresh = *own;
    for (const struct piece *other = piece; other < own; other++)
        if (r->l3[other->task] == r->l3[own->task] &&
            fabs(r->begin[other->task] - r->begin[own->task]) < window * cost[own->task]) {
            fresh.rows = without(fresh.rows, other->rows);
            fresh.columns = without(fresh.columns, other->columns);
        }
    return fresh;
}

/* Half of an L3 is taken to keep what is used again. Pieces that run together share their operands.
 * They also find those of the round before, if it keeps all of a round's. A piece reads its rows of
 * A once if it keeps a block of them, and else for each sweep, whose accumulators it may keep. */
static struct traffic traffic_of(const struct product *p, const struct cpu *machine,
                                 const struct piece *piece, int64_t pieces, const double *cost) {
    static struct replay r;
    const struct gemm_plan *plan = &p->plan;
    replay(machine, machine->cpus, cost, tasks_of(plan), 1, &r);
    const double k = (double)p->problem.k, nc = (double)plan->nc, mc = (double)plan->mc;
    const double room = (double)machine->l3_bytes / 2 / machine->cpus_per_l3 / plan->base->bytes;
    double operands = 0; /* of the mean task */
    for (const struct piece *own = piece; own < piece + pieces; own++) {
        const struct piece fresh = fresh_part(&r, piece, own, cost, 0.5);
        operands += (length_of(fresh.rows) + length_of(fresh.columns)) * k / (double)tasks_of(plan);
    }
    struct traffic traffic = {0, 0};
    for (const struct piece *own = piece; own < piece + pieces; own++) {
        const double rows = length_of(own->rows), columns = length_of(own->columns);
        const double height = fmin(rows, mc), width = fmin(columns, nc * (double)plan->sweep);
        const struct piece fresh = fresh_part(&r, piece, own, cost, operands <= room ? 1.5 : 0.5);
        traffic.l2 += into_l2(rows, columns, nc, mc, p, machine);
        traffic.l3 += length_of(fresh.rows) * k * (height * k <= room ? 1 : ceil(columns / width)) +
                      length_of(fresh.columns) * k * ceil(rows / mc) +
                      rows * columns * (height * width <= room ? 1 : ceil(k / (double)plan->kc));
    }
    return traffic;
}

struct figure {
    double log_sum, least, most;
    int count;
};

static void record(struct figure *f, double value) {
    f->least = f->count ? fmin(f->least, value) : value;
    f->most = fmax(f->most, value);
    f->log_sum += log(value);
    f->count++;
}

static double mean_of(struct figure f) { return exp(f.log_sum / f.count); }

/* Each core has from 128 x 128 to 2048 x 2048 outputs, and the sides differ up to 16 times. */
Test(many_cores, large_products_are_balanced_and_move_about_as_much_as_blis) {
    static struct piece piece[MOST_TASKS];
    static double cost[MOST_TASKS];
    for (const struct cpu *machine = machines; machine < machines + MACHINES; machine++) {
        struct figure equal = {0}, unequal = {0}, l2 = {0}, l3 = {0};
        for (int i = 0; i < 48; i++) {
            const double side = (double)log_uniform(128, 2048) * sqrt(machine->cpus);
            const int64_t m = log_uniform(side / 4, side * 4);
            const sizes size = {m, llround(side * side / (double)m), log_uniform(512, 8192)};
            struct product p;
            plan_product(machine, size, i % 2 ? MULACC_F64 : MULACC_F32, i / 2 % 4, machine->cpus,
                         &p);
            const int64_t tasks = tasks_of(&p.plan);
            cr_assert(p.plan.scratch.threads == machine->cpus && tasks <= MOST_TASKS);
            const int64_t pieces = list_pieces(&p, piece, cost);
            const struct balance balance = balance_of(machine, machine->cpus, cost, tasks);
            const struct traffic ours = traffic_of(&p, machine, piece, pieces, cost),
                                 theirs = traffic_of_blis(&p, machine);
            record(&equal, balance.equal);
            record(&unequal, balance.unequal);
            record(&l2, ours.l2 / theirs.l2);
            record(&l3, ours.l3 / theirs.l3);
            if (side * side >= 320 * 320 * machine->cpus)
                cr_expect(fmin(balance.equal, balance.unequal) >= 0.9,
                          "%dx%dx%d on %d cores: %.2f and %.2f", (int)size.m, (int)size.n,
                          (int)size.k, machine->cpus, balance.equal, balance.unequal);
        }
        printf("%d cores, %d an L3, as mean and worst: balance %.2f %.2f, with a slow core %.2f "
               "%.2f; traffic into L2 %.2f %.2f, into L3 %.2f %.2f\n",
               machine->cpus, machine->cpus_per_l3, mean_of(equal), equal.least, mean_of(unequal),
               unequal.least, mean_of(l2), l2.most, mean_of(l3), l3.most);
        cr_expect(mean_of(equal) >= 0.9 && mean_of(unequal) >= 0.9);
        cr_expect(mean_of(l2) <= 1.2 && mean_of(l3) <= (machine->cpus > 64 ? 1.3 : 1.2));
        cr_expect(equal.least >= 0.85 && unequal.least >= 0.8);
    }
}

/* ---- The same plans, run on this machine's cores ---- */

static mulacc_context context_on(const struct cpu *machine, int threads, bool packs_ahead) {
    mulacc_context context = *context_with(threads, NULL);
    context.cpu.l2_bytes = MIB / 4;                /* so that small products have several panels */
    context.cpu.l3_bytes = machine->l3_bytes / 16; /* and sweeps of them */
    context.cpu.cpus_per_l3 = machine->cpus_per_l3;
    context.cpu.prefers_one_stream = packs_ahead;
    return context;
}

Test(many_cores, no_machine_changes_a_bit) {
    for (int i = 0; i < 48; i++) {
        const struct cpu *machine = &machines[i % MACHINES];
        const sizes size =
            i % 3 ? (sizes){log_uniform(66, 900), log_uniform(130, 600), log_uniform(20, 700)}
                  : (sizes){log_uniform(1, 90), log_uniform(1, 90), 20000};
        const layout order[] = {random_between(0, 3) == 0,
                                GUARD_AFTER | random_between(0, 1) * PADDED,
                                random_between(0, 7) == 0};
        product p = new_product(i % 5 ? MULACC_F32 : MULACC_F64, size, order, REALS);
        add_random_epilogue(&p, false);
        const mulacc_context contexts[] = {context_on(machine, 1, false),
                                           context_on(machine, 1, true),
                                           context_on(machine, machine->cpus, i % 2)};
        p.context = contexts;
        const mulacc_tensor expected = product_result(p);
        while (++p.context < contexts + COUNT(contexts)) {
            const mulacc_tensor actual = product_result(p);
            cr_assert(same_bits(&actual, &expected), "%s", product_text(&p));
        }
        operands_release();
    }
}

/* A large team cuts a triangle's rows too. */
Test(many_cores, nor_does_it_in_a_triangle) {
    for (int i = 0; i < 16; i++) {
        const struct cpu *machine = &machines[i / 4];
        const mulacc_type type = i % 3 ? MULACC_F32 : MULACC_CF32;
        const int64_t n = i % 5 ? log_uniform(150, 500) : 70, k = i % 5 ? 300 : 9000;
        const int64_t parts = 1 + is_complex(type);
        void *const values = operand(MULACC_F32, SHAPE(n * k * parts), ROW_MAJOR, REALS).data;
        const mulacc_tensor a = i / 2 % 2 ? transposed(mulacc_matrix(values, type, k, n))
                                          : mulacc_matrix(values, type, n, k);
        const mulacc_tensor b = transposed(a);
        mulacc_tensor out[2];
        for (int team = 0; team < 2; team++) {
            const mulacc_context context = context_on(machine, team ? machine->cpus : 1, true);
            struct gemm_problem problem = {0};
            out[team] = operand(MULACC_F32, SHAPE(n * n * parts), ROW_MAJOR, ONES);
            const mulacc_tensor c = mulacc_matrix(out[team].data, type, n, n);
            assert_ok(mla_gemm_validate(&context, &a, &b, &c, NULL, 0, true, &problem));
            problem.structure.triangle = i % 2 ? LOWER : UPPER;
            struct linalg_usage usage = {0};
            mla_linalg_run_gemm(&(struct linalg){.context = &context, .usage = &usage}, &problem);
            cr_assert(team ? usage.threads > 2 : usage.threads == 1);
        }
        cr_assert(same_bits(&out[0], &out[1]) && !all_equal(&out[0], 1), "case %d", i);
        operands_release();
    }
}
