// Provokes each error of `nvfp4` and `mxfp8`, two kernels for bf16. It is both C99 and C++.

#include <assert.h>
#include <string.h>

#include "mxfp8.h"
#include "nvfp4.h"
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
    assert(nvfp4_bytes(&args, 8) == -6 && nvfp4_bytes(&args, -1) == -6);
    assert_nothing_written();

    assert(nvfp4_bytes(&args, 0) == 128 && nvfp4_bytes(&args, 1) == 128 && nvfp4_bytes(&args, 2) == 4);
    assert(nvfp4_bytes(&args, 3) == 4 && nvfp4_bytes(&args, 4) == 0 && nvfp4_bytes(&args, 5) == 32);
    assert(nvfp4_bytes(&args, 6) == 0 && nvfp4_bytes(&args, 7) > 0 && mxfp8_bytes(&args, 7) == 0);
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
    } grown = {valid(), 0};
    grown.known.size = sizeof grown;
    assert(nvfp4_quantize(&grown.known) == 0 && written[8] == 0);
    assert(nvfp4_quantize(WITH(size = NARROWCAST_ARGS_FIRST_SIZE)) == 0);
    assert(nvfp4_quantize(WITH(output_stride = 1)) == 0);
    return 0;
}
