// Quantizes a file of f32 values on OpenMP's threads, and writes the global scale, the scales and the codes.

#include <stdio.h>
#include <stdlib.h>

#include "weights.h"

enum { SHARES = 16 };

static void require(int holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "error: %s\n", otherwise);
        exit(1);
    }
}

static void *allocate(const narrowcast_args *args, int buffer) {
    int64_t bytes = weights_bytes(args, buffer);
    void *memory = bytes > 0 ? malloc((size_t)bytes) : NULL;
    require(memory != NULL, "the tensor is empty or too large");
    return memory;
}

// `weights_quantize(args)` would do the same on this thread.
static void quantize_on_threads(const narrowcast_args *args) {
    for (int phase = 0; phase < weights_quantize_phases; phase++) {
        int64_t units = weights_quantize_units(args, phase);
#pragma omp parallel for
        for (int share = 0; share < SHARES; share++) {
            int status = weights_quantize_range(args, phase, units * share / SHARES, units * (share + 1) / SHARES);
            require(status == NARROWCAST_OK, "the kernel refused the call");
        }
    }
}

int main(int count, char **words) {
    require(count == 5, "usage: quantize ROWS COLUMNS IN OUT");
    require(weights_check_cpu() == NARROWCAST_OK, "this CPU cannot run the kernel");

    narrowcast_args args = {.size = sizeof args, .rows = strtoull(words[1], NULL, 10), .columns = strtoull(words[2], NULL, 10)};
    void *values = allocate(&args, NARROWCAST_INPUT);
    args.input = values;
    args.global_scale = allocate(&args, NARROWCAST_GLOBAL_SCALE);
    args.scales = allocate(&args, NARROWCAST_SCALES);
    args.codes = allocate(&args, NARROWCAST_CODES);
    args.workspace = allocate(&args, NARROWCAST_WORKSPACE);

    FILE *in = fopen(words[3], "rb");
    require(in && fread(values, weights_bytes(&args, NARROWCAST_INPUT), 1, in), "cannot read that many values");
    quantize_on_threads(&args);

    FILE *out = fopen(words[4], "wb");
    require(out && fwrite(args.global_scale, weights_bytes(&args, NARROWCAST_GLOBAL_SCALE), 1, out) &&
                fwrite(args.scales, weights_bytes(&args, NARROWCAST_SCALES), 1, out) &&
                fwrite(args.codes, weights_bytes(&args, NARROWCAST_CODES), 1, out) && fclose(out) == 0,
            "cannot write the result");
    return 0;
}
