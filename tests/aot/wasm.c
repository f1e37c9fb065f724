// A caller on wasm32, without a C library. `check` returns 0, or the line of the first check that fails.

#include "mxfp8.h"
#include "q4_1.h"

#define REQUIRE(condition) if (!(condition)) return __LINE__

static float values[2][32] = {{1.5f, -448.0f}, {[31] = 15.0f}}, restored[2][32];
static unsigned char codes[64], scales[4], minima[4];

__attribute__((export_name("check"))) int check(void) {
    REQUIRE(NARROWCAST_ARGS_FIRST_SIZE == offsetof(narrowcast_args, fields));
    const narrowcast_args good = {.size = sizeof good, .rows = 2, .columns = 32, .input = values, .output = restored,
                                  .codes = codes, .scales = scales, .fields = {minima}};
    REQUIRE(mxfp8_check_cpu() == NARROWCAST_OK && mxfp8_bytes(&good, NARROWCAST_CODES) == 64);
    REQUIRE(mxfp8_quantize(&good) == NARROWCAST_OK && mxfp8_dequantize_range(&good, 0, 0, 1) == NARROWCAST_OK);
    REQUIRE(scales[0] == 127 && codes[0] == 0x3c && codes[1] == 0xfe && restored[0][1] == -448.0f);
    REQUIRE(q4_1_quantize(&good) == NARROWCAST_OK && q4_1_dequantize(&good) == NARROWCAST_OK);
    REQUIRE(restored[0][1] == -448.0f && restored[1][31] == 15.0f);
    REQUIRE(mxfp8_quantize(NULL) == NARROWCAST_ERROR_NULL_POINTER);

    // An earlier release's caller has no `fields`, and a later one's must leave its own at zero.
    narrowcast_args args = good;
    args.size = NARROWCAST_ARGS_FIRST_SIZE;
    REQUIRE(mxfp8_quantize(&args) == NARROWCAST_OK && q4_1_quantize(&args) == NARROWCAST_ERROR_NULL_POINTER);
    args.size--;
    REQUIRE(mxfp8_quantize(&args) == NARROWCAST_ERROR_ARGS_SIZE);
    struct { narrowcast_args args; size_t later; } newer = {good, 0};
    newer.args.size += sizeof newer.later;
    REQUIRE(mxfp8_quantize(&newer.args) == NARROWCAST_OK);
    newer.later = 1;
    REQUIRE(mxfp8_quantize(&newer.args) == NARROWCAST_ERROR_ARGS_SIZE);

    // In 32 bits, the last two would wrap to little or nothing.
    args = good;
    args.rows = 1;
    args.columns = PTRDIFF_MAX / 4;
    REQUIRE(mxfp8_bytes(&args, NARROWCAST_INPUT) == PTRDIFF_MAX - 3 && mxfp8_quantize_units(&args, 0) > 0);
    const size_t shapes[][3] = {{1, PTRDIFF_MAX / 4 + 1, 0}, {1 << 16, 1 << 16, 0}, {2, 32, 1 << 30}};
    for (int i = 0; i < 3; i++) {
        args.rows = shapes[i][0];
        args.columns = shapes[i][1];
        args.input_stride = shapes[i][2];
        REQUIRE(mxfp8_bytes(&args, NARROWCAST_INPUT) == NARROWCAST_ERROR_TOO_LARGE);
        REQUIRE(mxfp8_quantize(&args) == NARROWCAST_ERROR_TOO_LARGE);
        REQUIRE(mxfp8_quantize_units(&args, 0) == NARROWCAST_ERROR_TOO_LARGE);
    }
    return 0;
}
