// Provokes each error of `nvfp4`, `mxfp8` and `fused`, three kernels for bf16. It is both C99 and C++.

#include <assert.h>
#include <string.h>

#include "fused.h"
#include "mxfp8.h"
#include "nvfp4.h"
#include "q8_0.h"
#include "nvfp4.h"

static uint16_t input[2 * 40], output[2 * 32];
static unsigned char written[4 + 4 + 32], workspace[1 << 16];

static narrowcast_args valid(void) {
    narrowcast_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.rows = 2;
    args.columns = 32;
    args.input = input;
    args.output = output;
    args.global_scale = written;
    args.scales = written + 4;
    args.codes = written + 8;
    args.workspace = workspace;
    return args;
}

static void assert_nothing_written(void) {
    for (size_t i = 0; i < sizeof written; i++) assert(written[i] == 0xa5);
}

static void assert_every_call_gives(int status, const narrowcast_args *args) {
    assert(nvfp4_bytes(args, NARROWCAST_INPUT) == status);
    assert(nvfp4_quantize(args) == status);
    assert(nvfp4_quantize_units(args, 0) == status);
    assert(nvfp4_quantize_range(args, 2, 0, 1) == status);
    assert_nothing_written();
}

#define WITH(change) (args = valid(), args.change, &args)

static unsigned char scales[3 * 512];
static float seen[3];
static uint32_t ends[] = {0, 2, 1, 2};

static narrowcast_args valid_for_fused(void) {
    narrowcast_args args = valid();
    args.scales = scales;
    args.extras[fused_extra_up] = input;
    args.extras[fused_extra_seen] = seen;
    args.groups = 2;
    args.group_ends = ends;
    return args;
}

#define FUSED(change) (args = valid_for_fused(), args.change, &args)

static void check_extras_and_groups(void) {
    narrowcast_args args;
    memset(scales, 0xa5, sizeof scales);
    seen[0] = 1;
    assert(fused_quantize(FUSED(extras[0] = NULL)) == -1 && fused_quantize(FUSED(extras[1] = NULL)) == -1);
    assert(fused_quantize(FUSED(extra_strides[0] = 31)) == -4 && fused_bytes(&args, NARROWCAST_EXTRA_0) == -4);
    assert(fused_bytes(&args, NARROWCAST_EXTRA_1) == 8 && fused_bytes(&args, NARROWCAST_EXTRA_2) == 0);
    assert(fused_bytes(FUSED(extra_strides[0] = 40), NARROWCAST_EXTRA_0) == 144);
    assert(fused_quantize(FUSED(columns = 65537)) == -3 && fused_quantize_units(&args, 0) == -3);
    // Only the padding is too much.
    assert(fused_bytes(FUSED(columns = (size_t)1 << 50), NARROWCAST_SCALES) == -3);

    assert(fused_bytes(FUSED(groups = 0), NARROWCAST_SCALES) == -16);
    assert(fused_bytes(FUSED(groups = 65536), NARROWCAST_SCALES) == -16);
    assert(fused_quantize(FUSED(groups = 1)) == -16 && fused_quantize(FUSED(groups = 4)) == -16);
    assert(fused_quantize_range(&args, 0, 0, 1) == -16);
    assert(fused_quantize(FUSED(rows = 1)) == -16 && fused_quantize(FUSED(rows = 0)) == -16);
    args = valid_for_fused();
    args.groups = 3;
    args.group_ends = NULL;
    assert(fused_quantize(&args) == -16 && fused_bytes(&args, NARROWCAST_CODES) == -16);
    assert(fused_quantize_phases == 1 && fused_quantize_units(FUSED(groups = 2), 0) == 2);
    assert(fused_quantize_units(&args, 1) == -5 && fused_quantize_range(&args, 0, 1, 3) == -5);
    assert(scales[0] == 0xa5 && seen[0] == 1);
    assert_nothing_written();

    // An empty tensor still has an output for each group.
    assert(fused_quantize(FUSED(columns = 0)) == 0 && seen[0] == 0);
    args.extras[fused_extra_seen] = NULL;
    assert(fused_quantize(&args) == -1);
}

int main(void) {
    narrowcast_args args = valid();
    memset(written, 0xa5, sizeof written);
    assert(nvfp4_check_cpu() == 0 && mxfp8_check_cpu() == 0);

    // The numbers are spelled out, because no release may change them.
    assert_every_call_gives(-1, NULL);
    assert_every_call_gives(-2, WITH(size = NARROWCAST_ARGS_FIRST_SIZE - 1));
    assert_every_call_gives(-2, WITH(size = NARROWCAST_ARGS_MAX_SIZE + 1));
    assert_every_call_gives(-3, WITH(rows = (size_t)1 << 53));
    assert_every_call_gives(-3, WITH(rows = (size_t)1 << 59)); // The product wraps to 0.
    assert_every_call_gives(-3, WITH(columns = SIZE_MAX));
    assert_every_call_gives(-3, WITH(input_stride = (size_t)1 << 63));
    assert_every_call_gives(-4, WITH(input_stride = 31));
    assert(nvfp4_dequantize(WITH(output_stride = 1)) == -4);
    assert_every_call_gives(-16, WITH(groups = 2));
    assert_every_call_gives(-16, WITH(group_ends = ends));
    check_extras_and_groups();
    assert(NARROWCAST_ERROR_FLOAT_MODE == -17);
    assert(q8_0_bytes(WITH(columns = 64), NARROWCAST_CODES) == 2 * 34 * (int64_t)valid().rows);
    assert(q8_0_bytes(WITH(columns = 31), NARROWCAST_CODES) == -18);
    assert(q8_0_quantize(WITH(columns = 31)) == -18);

    assert(nvfp4_quantize(WITH(input = NULL)) == -1);
    assert(nvfp4_quantize(WITH(codes = NULL)) == -1);
    assert(nvfp4_quantize(WITH(scales = NULL)) == -1);
    assert(nvfp4_quantize(WITH(global_scale = NULL)) == -1);
    assert(nvfp4_dequantize(WITH(output = NULL)) == -1);
    assert(nvfp4_quantize_range(WITH(workspace = NULL), 0, 0, 1) == -1);
    args = valid();
    args.rows = 0;
    args.global_scale = NULL;
    assert(nvfp4_quantize(&args) == -1);

    args = valid();
    assert(nvfp4_quantize_phases == 3 && nvfp4_dequantize_phases == 1 && mxfp8_quantize_phases == 1);
    assert(nvfp4_quantize_units(&args, 3) == -5 && nvfp4_quantize_units(&args, -1) == -5);
    assert(nvfp4_quantize_range(&args, 3, 0, 0) == -5);
    assert(nvfp4_quantize_range(&args, 2, 0, nvfp4_quantize_units(&args, 2) + 1) == -5);
    assert(nvfp4_quantize_range(&args, 2, 1, 0) == -5 && nvfp4_quantize_range(&args, 2, -1, 1) == -5);
    assert(nvfp4_quantize_range(&args, 2, 1, 1) == 0);
    assert(nvfp4_bytes(&args, NARROWCAST_FIELD_7 + 1) == -6 && nvfp4_bytes(&args, -1) == -6);
    assert_nothing_written();

    assert(nvfp4_bytes(&args, 0) == 128 && nvfp4_bytes(&args, 1) == 128 && nvfp4_bytes(&args, 2) == 4);
    assert(nvfp4_bytes(&args, 3) == 4 && nvfp4_bytes(&args, 4) == 0 && nvfp4_bytes(&args, 5) == 32);
    assert(nvfp4_bytes(&args, 6) == 0 && nvfp4_bytes(&args, 20) > 0 && mxfp8_bytes(&args, 20) == 0);
    assert(nvfp4_bytes(WITH(input_stride = 48), NARROWCAST_INPUT) == 160);
    assert(mxfp8_bytes(WITH(rows = (size_t)1 << 40), NARROWCAST_CODES) == (int64_t)1 << 45);

    // A size depends on no other buffer's stride.
    assert(nvfp4_bytes(WITH(output_stride = 1), NARROWCAST_OUTPUT) == -4);
    assert(nvfp4_bytes(&args, NARROWCAST_INPUT) == 128 && nvfp4_bytes(&args, NARROWCAST_CODES) == 32);
    assert(nvfp4_bytes(WITH(input_stride = SIZE_MAX), NARROWCAST_OUTPUT) == 128);
    assert(nvfp4_bytes(&args, NARROWCAST_SCALES) == 4 && nvfp4_bytes(&args, NARROWCAST_WORKSPACE) > 0);

    // Any release's struct will do, and a field of another operation is not looked at.
    struct {
        narrowcast_args known;
        uint64_t later;
    } grown = {valid(), (uint64_t)1 << 63};
    grown.known.size = sizeof grown;
    assert_every_call_gives(-2, &grown.known);
    grown.known.size = sizeof grown - 1; // It leaves out the byte that is set.
    assert(nvfp4_bytes(&grown.known, NARROWCAST_CODES) == 32);
    grown.known.size = sizeof grown;
    grown.later = 1;
    assert_every_call_gives(-2, &grown.known);
    grown.later = 0;
    assert(nvfp4_quantize(&grown.known) == 0 && written[8] == 0);
    assert(nvfp4_quantize(WITH(size = NARROWCAST_ARGS_FIRST_SIZE)) == 0);
    assert(nvfp4_quantize(WITH(output_stride = 1)) == 0);
    return 0;
}
