// Runs the jobs on standard input with the kernels of kernels.h, and prints the buffers that each has written.
//
// A job is the words of `struct job`, the groups' ends, and then the content of each buffer that the operation reads.
// Every call is made in a floating-point mode that would change its bytes, and must leave the thread in that mode. It
// must take no more stack than its header says.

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

// Room for the vector registers that LLVM spills on RISC-V, which a header leaves out.
#ifndef SPILLED_BYTES
#define SPILLED_BYTES 0
#endif

struct operation {
    int64_t (*bytes)(const narrowcast_args *, int);
    int (*whole)(const narrowcast_args *);
    int phases;
    int64_t (*units)(const narrowcast_args *, int);
    int (*range)(const narrowcast_args *, int, int64_t, int64_t);
    size_t stack_bytes, stack_bytes_with_workspace;
};

#define OPERATION(name, f) \
    {name##_bytes, f, f##_phases, f##_units, f##_range, f##_stack_bytes, f##_stack_bytes_with_workspace},
static const struct operation operations[] = {OPERATIONS};

struct job {
    uint64_t operation, threads, rows, columns, stride, seed, row_origin, column_origin, groups, bytes_of_ends;
    uint64_t reads, writes; // A bit for each buffer.
};

// A range of a phase's units, or the whole operation.
enum { WHOLE = -1 };
struct share {
    const struct operation *operation;
    const narrowcast_args *args;
    int phase;
    int64_t begin, end;
    int status;
};

static void *run_share(void *pointer) {
    struct share *share = pointer;
    const struct operation *operation = share->operation;

    // A frame that reaches past the stated bytes writes here, if only when it probes each page.
    enum { WATCHED = 16 << 10 };
    size_t stated = share->args->workspace ? operation->stack_bytes_with_workspace : operation->stack_bytes;
    unsigned char *beyond = (unsigned char *)((uintptr_t)__builtin_frame_address(0) - stated - SPILLED_BYTES - WATCHED);
    memset(beyond, 0xa5, WATCHED);

    uint64_t usual = exchange_mode(HOSTILE_MODE);
    share->status = share->phase == WHOLE ? operation->whole(share->args)
                                          : operation->range(share->args, share->phase, share->begin, share->end);
    REQUIRE(exchange_mode(usual) == HOSTILE_MODE);
    REQUIRE(beyond[0] == 0xa5 && memcmp(beyond, beyond + 1, WATCHED - 1) == 0);
    return NULL;
}

static int run_whole(const struct operation *operation, const narrowcast_args *args) {
    pthread_t thread;
    struct share share = {operation, args, WHOLE, 0, 0, 0};
    REQUIRE(pthread_create(&thread, NULL, run_share, &share) == 0 && pthread_join(thread, NULL) == 0);
    return share.status;
}

static void run_on_threads(const struct operation *operation, const narrowcast_args *args, int count) {
    for (int phase = 0; phase < operation->phases; phase++) {
        int64_t units = operation->units(args, phase);
        pthread_t threads[8];
        struct share shares[8];
        REQUIRE(units >= 0);
        for (int i = count - 1; i >= 0; i--) {
            shares[i] = (struct share){operation, args, phase, units * i / count, units * (i + 1) / count, 0};
            REQUIRE(pthread_create(&threads[i], NULL, run_share, &shares[i]) == 0);
        }
        for (int i = 0; i < count; i++) REQUIRE(pthread_join(threads[i], NULL) == 0 && shares[i].status == NARROWCAST_OK);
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
    for (int number = 0; fread(&job, sizeof job, 1, stdin) == 1; number++) {
        const struct operation *operation = &operations[job.operation];
        // Only the ranges of several phases need one.
        int has_workspace = job.threads > 0 ? operation->phases > 1 || number % 2 == 0 : number % 2 == 1;
        narrowcast_args args = {.size = sizeof args, .rows = job.rows, .columns = job.columns, .seed = job.seed};
        args.input_stride = args.output_stride = job.stride;
        args.row_origin = job.row_origin;
        args.column_origin = job.column_origin;
        for (int i = 0; i < 8; i++) args.extra_strides[i] = job.stride ? job.stride + i : 0;
        char *ends = guarded(job.bytes_of_ends);
        if (ends) REQUIRE(fread(ends, job.bytes_of_ends, 1, stdin) == 1);
        args.groups = job.groups;
        args.group_ends = (const uint32_t *)ends;

        char *buffers[NARROWCAST_FIELD_7 + 1];
        size_t sizes[NARROWCAST_FIELD_7 + 1];
        for (int i = 0; i <= NARROWCAST_FIELD_7; i++) {
            int is_used = i == NARROWCAST_WORKSPACE ? (uint64_t)has_workspace : (job.reads | job.writes) >> i & 1;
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
        for (int i = 0; i < 8; i++) args.fields[i] = buffers[NARROWCAST_FIELD_0 + i];
        args.workspace = buffers[NARROWCAST_WORKSPACE];

        if (job.threads > 0) {
            run_on_threads(operation, &args, (int)job.threads);
        } else {
            int status = run_whole(operation, &args);
            if (status != NARROWCAST_OK) return -status;
        }
        for (int i = 0; i <= NARROWCAST_FIELD_7; i++) {
            if (job.writes >> i & 1 && sizes[i] > 0) fwrite(buffers[i], sizes[i], 1, stdout);
        }
    }
    return 0;
}
