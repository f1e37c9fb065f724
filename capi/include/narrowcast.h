// The C API of narrowcast's JIT. A call that returns `int` returns a status: NARROWCAST_OK, or a negative
// error that narrowcast_last_error explains.
//
// Generated from the Rust sources with cbindgen. Do not edit.

#ifndef NARROWCAST_H
#define NARROWCAST_H

#define NARROWCAST_VERSION "0.1.0"

#ifndef NARROWCAST_ABI
#define NARROWCAST_ABI 2

#include <stddef.h>
#include <stdint.h>

// The arguments of a call. Start from zeros, and set `size`. A kernel ignores the buffers that it does not use.
typedef struct narrowcast_args {
    size_t size;                  // The size of this struct in bytes.
    size_t rows;                  // The product of all the tensor's dimensions but the last.
    size_t columns;               // The tensor's last dimension.
    const void *input;            // The wide tensor that is quantized.
    size_t input_stride;          // Values from one row of the input to the next, or 0 for contiguous rows.
    void *output;                 // The wide tensor that comes back.
    size_t output_stride;         // Values from one row of the output to the next, or 0 for contiguous rows.
    void *global_scale;           // One value for the whole tensor.
    void *scales;                 // One value for each tile.
    void *zero_points;            // One code for each tile.
    void *codes;                  // One code for each element.
    void *residuals;              // A second code for each element.
    uint64_t seed;                // The seed of stochastic rounding.
    uint64_t row_origin;          // The first row's number in a larger tensor, for stochastic rounding.
    uint64_t column_origin;       // The first column's number in a larger tensor, for stochastic rounding.
    void *workspace;              // Scratch memory for calls on ranges of units, for a fused kernel's blocks, and for GPU launches.
    void *column_global_scale;    // The column output's `global_scale`.
    void *column_scales;          // The column output's `scales`.
    void *column_zero_points;     // The column output's `zero_points`.
    void *column_codes;           // The column output's `codes`.
    void *column_residuals;       // The column output's `residuals`.
    void *extras[8];              // The recipe's inputs and outputs, in the order in which it has them.
    size_t extra_strides[8];      // For each of those that is per element: values from one row to the next, or 0 for contiguous rows.
    size_t groups;                // For a grouped kernel: how many groups the rows are cut into, or 0 for one tensor.
    const uint32_t *group_ends;   // The row after each group's last, or null for groups of one size.
    void *fields[8];              // The recipe's fields with `store`, in the order in which it has them.
    const uint64_t *device_seed;  // For a GPU launch: a word in the device's memory that is added to `seed` when the work runs, or null.
} narrowcast_args;

// The least `size`, which is the first release's, and the greatest. Fields past `size` count as zero.
#define NARROWCAST_ARGS_FIRST_SIZE 312
#define NARROWCAST_ARGS_MAX_SIZE 4096

// What a call returns. A call that is refused has written nothing.
enum {
    NARROWCAST_OK = 0,                      // Success.
    NARROWCAST_ERROR_NULL_POINTER = -1,     // A pointer that the call needs is null.
    NARROWCAST_ERROR_ARGS_SIZE = -2,        // The field `size` is out of range, or a later release's field is set.
    NARROWCAST_ERROR_TOO_LARGE = -3,        // The tensor is too large.
    NARROWCAST_ERROR_SHORT_STRIDE = -4,     // A stride is less than the number of columns, and not 0.
    NARROWCAST_ERROR_RANGE = -5,            // There is no such phase, or no such range of units.
    NARROWCAST_ERROR_UNKNOWN_BUFFER = -6,   // There is no buffer of that number or name.
    NARROWCAST_ERROR_UNSUPPORTED_CPU = -7,  // This CPU lacks instructions that the kernel uses.
    NARROWCAST_ERROR_MISALIGNED = -8,       // `group_ends` or a GPU's workspace is not aligned.
    NARROWCAST_ERROR_RECIPE = -9,           // The text is neither a valid recipe nor a preset's name.
    NARROWCAST_ERROR_UNKNOWN_CHOICE = -10,  // There is no such operation, type, option or back end.
    NARROWCAST_ERROR_UNAVAILABLE = -11,     // The back end is not in this build, or cannot run on this machine.
    NARROWCAST_ERROR_COMPILE = -12,         // The back end cannot compile this recipe with these options.
    NARROWCAST_ERROR_OVERLAP = -13,         // A buffer that the call writes overlaps another.
    NARROWCAST_ERROR_DEVICE = -14,          // A GPU or its driver failed. Outputs may be partly written.
    NARROWCAST_ERROR_INTERNAL = -15,        // The library failed within itself. Outputs may be partly written.
    NARROWCAST_ERROR_GROUPS = -16,          // The groups do not suit the tensor or the kernel.
    NARROWCAST_ERROR_FLOAT_MODE = -17,      // Reserved: only kernels of the first release refuse a floating-point mode.
    NARROWCAST_ERROR_PARTIAL_BLOCK = -18    // The kernel has ggml's blocks, and the columns are not a whole number of them.
};

// The buffers whose sizes can be asked for.
enum {
    NARROWCAST_INPUT = 0,                   // The field `input`.
    NARROWCAST_OUTPUT = 1,                  // The field `output`.
    NARROWCAST_GLOBAL_SCALE = 2,            // The field `global_scale`.
    NARROWCAST_SCALES = 3,                  // The field `scales`.
    NARROWCAST_ZERO_POINTS = 4,             // The field `zero_points`.
    NARROWCAST_CODES = 5,                   // The field `codes`.
    NARROWCAST_RESIDUALS = 6,               // The field `residuals`.
    NARROWCAST_COLUMN_GLOBAL_SCALE = 7,     // The field `column_global_scale`.
    NARROWCAST_COLUMN_SCALES = 8,           // The field `column_scales`.
    NARROWCAST_COLUMN_ZERO_POINTS = 9,      // The field `column_zero_points`.
    NARROWCAST_COLUMN_CODES = 10,           // The field `column_codes`.
    NARROWCAST_COLUMN_RESIDUALS = 11,       // The field `column_residuals`.
    NARROWCAST_EXTRA_0 = 12,                // The field `extras[0]`.
    NARROWCAST_EXTRA_1 = 13,                // The field `extras[1]`.
    NARROWCAST_EXTRA_2 = 14,                // The field `extras[2]`.
    NARROWCAST_EXTRA_3 = 15,                // The field `extras[3]`.
    NARROWCAST_EXTRA_4 = 16,                // The field `extras[4]`.
    NARROWCAST_EXTRA_5 = 17,                // The field `extras[5]`.
    NARROWCAST_EXTRA_6 = 18,                // The field `extras[6]`.
    NARROWCAST_EXTRA_7 = 19,                // The field `extras[7]`.
    NARROWCAST_WORKSPACE = 20,              // The field `workspace`.
    NARROWCAST_FIELD_0 = 21,                // The field `fields[0]`.
    NARROWCAST_FIELD_1 = 22,                // The field `fields[1]`.
    NARROWCAST_FIELD_2 = 23,                // The field `fields[2]`.
    NARROWCAST_FIELD_3 = 24,                // The field `fields[3]`.
    NARROWCAST_FIELD_4 = 25,                // The field `fields[4]`.
    NARROWCAST_FIELD_5 = 26,                // The field `fields[5]`.
    NARROWCAST_FIELD_6 = 27,                // The field `fields[6]`.
    NARROWCAST_FIELD_7 = 28                 // The field `fields[7]`.
};

#elif NARROWCAST_ABI < 2
#error "include this header before those of older releases of narrowcast"
#endif

// From `input` to the parts: `codes`, `scales` and any others that the recipe stores.
#define NARROWCAST_OP_QUANTIZE 1

// From the parts to `output`.
#define NARROWCAST_OP_DEQUANTIZE 2

// Both at once, from `input` to `output`.
#define NARROWCAST_OP_FAKE_QUANTIZE 3

// IEEE single precision.
#define NARROWCAST_TYPE_F32 1

// bfloat16.
#define NARROWCAST_TYPE_BF16 2

// IEEE half precision.
#define NARROWCAST_TYPE_F16 3

// A row of codes is a little-endian stream of bits that starts on a byte.
#define NARROWCAST_PACKING_DENSE 0

// Codes of fewer than 8 bits take a byte each.
#define NARROWCAST_PACKING_UNPACKED 1

// `codes` holds all parts, in ggml's blocks.
#define NARROWCAST_PACKING_GGML 2

// Scales lie row by row, without padding.
#define NARROWCAST_LAYOUT_ROW_MAJOR 0

// Scales lie in blocks of 128 by 4, for cuBLASLt and CUTLASS.
#define NARROWCAST_LAYOUT_128X4 1

// Scales lie column by column, for DeepGEMM.
#define NARROWCAST_LAYOUT_DEEPGEMM 2

// Scales lie in blocks of 32 by 8, for AMD's aiter.
#define NARROWCAST_LAYOUT_AMD 3

// The recipe as it is written.
#define NARROWCAST_OUTPUTS_ROWS 0

// The recipe with its tile's sides swapped, into the `column_` parts.
#define NARROWCAST_OUTPUTS_COLUMNS 1

// The recipe applied to the transposed matrix, into the `column_` parts.
#define NARROWCAST_OUTPUTS_TRANSPOSED 2

// Both, from one kernel.
#define NARROWCAST_OUTPUTS_ROWS_AND_COLUMNS 3

// Both, from one kernel.
#define NARROWCAST_OUTPUTS_ROWS_AND_TRANSPOSED 4

// One operation of one recipe for one input type, ready to run on tensors of any shape. Threads may share it.
typedef struct narrowcast_kernel narrowcast_kernel;

// A checked recipe. Threads may share it.
typedef struct narrowcast_recipe narrowcast_recipe;

// The optional choices for a kernel. Start from zeros, which are the defaults, and set `size`.
typedef struct narrowcast_options {
    // The size of this struct in bytes.
    size_t size;
    // The `NARROWCAST_TYPE_` of `output`, or 0 for the input's.
    int output;
    // A `NARROWCAST_PACKING_`.
    int packing;
    // A back end's name, such as "cranelift", "llvm" or "reference"; or null for "auto".
    const char *backend;
    // A `NARROWCAST_LAYOUT_`.
    int scale_layout;
    // A `NARROWCAST_OUTPUTS_`.
    int outputs;
    // Not 0 if a call may set `groups` and `group_ends`.
    size_t grouped;
} narrowcast_options;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, which `NARROWCAST_VERSION` gives for the header.
const char *narrowcast_version(void);

// What went wrong in this thread's latest call that failed, in UTF-8; empty if none has. The text is valid until
// another call fails on this thread, or the thread ends.
const char *narrowcast_last_error(void);

// Reads recipe text, or a preset's name with optional settings, as in "NAME(epsilon=1e-6)". It reads no file.
// Sets `*recipe` to a new handle, or to null if it fails.
int narrowcast_recipe_parse(const char *text, struct narrowcast_recipe **recipe);

// Frees a recipe. Its kernels stay valid. Null is ignored.
void narrowcast_recipe_free(struct narrowcast_recipe *recipe);

// Compiles one `NARROWCAST_OP_` of a recipe. `input` is the `NARROWCAST_TYPE_` that is quantized; to dequantize,
// the one that was. `options` may be null. Sets `*kernel` to a new handle, or to null if it fails.
int narrowcast_kernel_compile(const struct narrowcast_recipe *recipe,
                              int operation,
                              int input,
                              const struct narrowcast_options *options,
                              struct narrowcast_kernel **kernel);

// The place in `extras` and `extra_strides` of the recipe's input or output with this name, or a negative status.
// To ask for its size, add `NARROWCAST_EXTRA_0`.
int narrowcast_kernel_extra(const struct narrowcast_kernel *kernel, const char *name);

// The place in `fields` of the recipe's `store` with this name, or a negative status. To ask for its size, add
// `NARROWCAST_FIELD_0`.
int narrowcast_kernel_field(const struct narrowcast_kernel *kernel, const char *name);

// The bytes that a buffer, such as `NARROWCAST_CODES`, takes for the shape, the groups and its own stride in `args`;
// 0 if the kernel does not use it; or a negative status. It looks only at whether `group_ends` is null.
int64_t narrowcast_kernel_bytes(const struct narrowcast_kernel *kernel, const narrowcast_args *args, int buffer);

// Runs the kernel on at most `threads` threads, and returns when it is done: 0 means all, and 1 stays on the
// calling thread. Each buffer of the operation must have the size that `narrowcast_kernel_bytes` gives, at any
// alignment, and may be null if that is 0.
int narrowcast_kernel_run(const struct narrowcast_kernel *kernel, const narrowcast_args *args, size_t threads);

// Frees a kernel and its code. No call on it may be running. Null is ignored.
void narrowcast_kernel_free(struct narrowcast_kernel *kernel);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif
