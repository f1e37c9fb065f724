// The C API of narrowcast's JIT. A call that returns `int` returns a status: NARROWCAST_OK, or a negative
// error that narrowcast_last_error explains.
//
// Generated from the Rust sources with cbindgen. Do not edit.

#ifndef NARROWCAST_H
#define NARROWCAST_H

#define NARROWCAST_VERSION "0.1.0"

#ifndef NARROWCAST_ABI
#define NARROWCAST_ABI 1

#include <stddef.h>
#include <stdint.h>

// The arguments of a call. Start from zeros, and set `size`. A kernel ignores the buffers that it does not use.
typedef struct narrowcast_args {
    size_t size;            // The size of this struct in bytes.
    size_t rows;            // The product of all the tensor's dimensions but the last.
    size_t columns;         // The tensor's last dimension.
    const void *input;      // The wide tensor that is quantized.
    size_t input_stride;    // Values from one row of the input to the next, or 0 for contiguous rows.
    void *output;           // The wide tensor that comes back.
    size_t output_stride;   // Values from one row of the output to the next, or 0 for contiguous rows.
    void *global_scale;     // One value for the whole tensor.
    void *scales;           // One value for each tile.
    void *zero_points;      // One code for each tile.
    void *codes;            // One code for each element.
    void *residuals;        // A second code for each element.
    uint64_t seed;          // The seed of stochastic rounding.
    uint64_t row_origin;    // The first row's number in a larger tensor, for stochastic rounding.
    uint64_t column_origin; // The first column's number in a larger tensor, for stochastic rounding.
    void *workspace;        // Scratch memory for calls on ranges of units, and for GPU launches.
} narrowcast_args;

// What a call returns. A call that is refused has written nothing.
enum {
    NARROWCAST_OK = 0,                      // Success.
    NARROWCAST_ERROR_NULL_POINTER = -1,     // A pointer that the call needs is null.
    NARROWCAST_ERROR_ARGS_SIZE = -2,        // The field `size` is less than the size of the arguments.
    NARROWCAST_ERROR_TOO_LARGE = -3,        // The tensor is too large.
    NARROWCAST_ERROR_SHORT_STRIDE = -4,     // A stride is less than the number of columns, and not 0.
    NARROWCAST_ERROR_RANGE = -5,            // There is no such phase, or no such range of units.
    NARROWCAST_ERROR_UNKNOWN_BUFFER = -6,   // There is no buffer of that number.
    NARROWCAST_ERROR_UNSUPPORTED_CPU = -7,  // This CPU lacks instructions that the kernel uses.
    NARROWCAST_ERROR_MISALIGNED = -8,       // A GPU's workspace is not aligned to 8 bytes.
    NARROWCAST_ERROR_RECIPE = -9,           // The text is neither a valid recipe nor a preset's name.
    NARROWCAST_ERROR_UNKNOWN_CHOICE = -10,  // There is no such operation, type, packing, back end or option.
    NARROWCAST_ERROR_UNAVAILABLE = -11,     // The back end is not in this build, or cannot run on this machine.
    NARROWCAST_ERROR_COMPILE = -12,         // The back end cannot compile this recipe.
    NARROWCAST_ERROR_OVERLAP = -13,         // A buffer that the call writes overlaps another.
    NARROWCAST_ERROR_DEVICE = -14,          // A GPU or its driver failed. Outputs may be partly written.
    NARROWCAST_ERROR_INTERNAL = -15         // The library failed within itself. Outputs may be partly written.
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
    NARROWCAST_WORKSPACE = 7                // The field `workspace`.
};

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

// The bytes that a buffer, such as `NARROWCAST_CODES`, takes for the shape and strides in `args`; 0 if the recipe
// does not use it; or a negative status.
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
