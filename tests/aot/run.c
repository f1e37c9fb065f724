// Runs the jobs on standard input with the kernels of kernels.h, and prints the buffers that each has written.
//
// A job is the words of `struct job`, the groups' ends, and then the content of each buffer that the operation reads.
// Every call is made in a floating-point mode that would change its bytes, and must leave the thread in that mode.

#define _DEFAULT_SOURCE

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

// It flushes subnormals and rounds toward zero, and on x86-64 it traps on every exception.
#if defined(__x86_64__)
enum { HOSTILE_MODE = 0xe040 };
static uint64_t exchange_mode(uint64_t mode) {
    uint32_t old, new = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0; ldmxcsr %1" : "=m"(old) : "m"(new) : "memory");
    return old & 0xffc0;
}
#elif defined(__aarch64__)
enum { HOSTILE_MODE = 0x1c00000 };
static uint64_t exchange_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr; msr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#else
enum { HOSTILE_MODE = 1 };
static uint64_t exchange_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("fsrm %0, %1" : "=r"(old) : "r"(mode) : "memory");
    return old;
}
#endif

struct operation {
    int64_t (*bytes)(const narrowcast_args *, int);
    int (*whole)(const narrowcast_args *);
    int phases;
    int64_t (*units)(const narrowcast_args *, int);
    int (*range)(const narrowcast_args *, int, int64_t, int64_t);
};

#define OPERATION(name, f) {name##_bytes, f, f##_phases, f##_units, f##_range},
static const struct operation operations[] = {OPERATIONS};

struct job {
    uint64_t operation, threads, rows, columns, stride, seed, row_origin, column_origin, groups, bytes_of_ends;
    uint64_t reads, writes; // A bit for each buffer.
};

struct share {
    const struct operation *operation;
    const narrowcast_args *args;
    int phase;
    int64_t begin, end;
};

static void *run_share(void *pointer) {
    const struct share *share = pointer;
    uint64_t usual = exchange_mode(HOSTILE_MODE);
    REQUIRE(share->operation->range(share->args, share->phase, share->begin, share->end) == NARROWCAST_OK);
    REQUIRE(exchange_mode(usual) == HOSTILE_MODE);
    return NULL;
}

static void run_on_threads(const struct operation *operation, const narrowcast_args *args, int count) {
    for (int phase = 0; phase < operation->phases; phase++) {
        int64_t units = operation->units(args, phase);
        pthread_t threads[8];
        struct share shares[8];
        REQUIRE(units >= 0);
        for (int i = count - 1; i >= 0; i--) {
            shares[i] = (struct share){operation, args, phase, units * i / count, units * (i + 1) / count};
            REQUIRE(pthread_create(&threads[i], NULL, run_share, &shares[i]) == 0);
        }
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    }
}

// Memory that ends at an inaccessible page, or null for no bytes. It is never freed.
static char *guarded(size_t bytes) {
    if (bytes == 0) return NULL;
    size_t page = 1 << 16, room = (bytes + page - 1) / page * page;
    char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0);
    return memset(start + room - bytes, 0xa5, bytes);
}

int main(void) {
    struct job job;
    while (fread(&job, sizeof job, 1, stdin) == 1) {
        const struct operation *operation = &operations[job.operation];
        narrowcast_args args = {.size = sizeof args, .rows = job.rows, .columns = job.columns, .seed = job.seed};
        args.input_stride = args.output_stride = job.stride;
        args.row_origin = job.row_origin;
        args.column_origin = job.column_origin;
        for (int i = 0; i < 8; i++) args.extra_strides[i] = job.stride ? job.stride + i : 0;
        char *ends = guarded(job.bytes_of_ends);
        if (ends) REQUIRE(fread(ends, job.bytes_of_ends, 1, stdin) == 1);
        args.groups = job.groups;
        args.group_ends = (const uint32_t *)ends;

        char *buffers[NARROWCAST_WORKSPACE + 1];
        size_t sizes[NARROWCAST_WORKSPACE + 1];
        for (int i = 0; i <= NARROWCAST_WORKSPACE; i++) {
            int is_used = i == NARROWCAST_WORKSPACE ? job.threads > 0 : (job.reads | job.writes) >> i & 1;
            REQUIRE(operation->bytes(&args, i) >= 0);
            sizes[i] = is_used ? operation->bytes(&args, i) : 0;
            buffers[i] = guarded(sizes[i]);
            if (job.reads >> i & 1 && sizes[i] > 0) REQUIRE(fread(buffers[i], sizes[i], 1, stdin) == 1);
        }
        args.input = buffers[NARROWCAST_INPUT];
        args.output = buffers[NARROWCAST_OUTPUT];
        args.global_scale = buffers[NARROWCAST_GLOBAL_SCALE];
        args.scales = buffers[NARROWCAST_SCALES];
        args.zero_points = buffers[NARROWCAST_ZERO_POINTS];
        args.codes = buffers[NARROWCAST_CODES];
        args.residuals = buffers[NARROWCAST_RESIDUALS];
        args.column_global_scale = buffers[NARROWCAST_COLUMN_GLOBAL_SCALE];
        args.column_scales = buffers[NARROWCAST_COLUMN_SCALES];
        args.column_zero_points = buffers[NARROWCAST_COLUMN_ZERO_POINTS];
        args.column_codes = buffers[NARROWCAST_COLUMN_CODES];
        args.column_residuals = buffers[NARROWCAST_COLUMN_RESIDUALS];
        for (int i = 0; i < 8; i++) args.extras[i] = buffers[NARROWCAST_EXTRA_0 + i];
        args.workspace = buffers[NARROWCAST_WORKSPACE];

        if (job.threads > 0) {
            run_on_threads(operation, &args, (int)job.threads);
        } else {
            uint64_t usual = exchange_mode(HOSTILE_MODE);
            int status = operation->whole(&args);
            REQUIRE(exchange_mode(usual) == HOSTILE_MODE);
            if (status != NARROWCAST_OK) return -status;
        }
        for (int i = 0; i < NARROWCAST_WORKSPACE; i++) {
            if (job.writes >> i & 1 && sizes[i] > 0) fwrite(buffers[i], sizes[i], 1, stdout);
        }
    }
    return 0;
}
