// Launches the GPU kernel that @NAME@.h describes. `narrowcast compile` wrote this file. It has, in order: the kernel's
// plan, the driver's calls, the rules that turn a plan and a shape into launches, the buffers' sizes and checks,
// the interface, and the code.

#include "@NAME@.h"

#include <string.h>

// ---- The plan

enum { SUMS, SURVEY, GATHER, HELD, STREAMED, PASSES };
// Each pass has a function for aligned tensors, and one for any.
enum { SETUP, FIRST_PASS, FINISH = FIRST_PASS + 2 * PASSES, FUNCTIONS };
// The arrays are the buffers before the workspace. Every function takes so many 64-bit words.
enum { ARRAYS = NARROWCAST_WORKSPACE, WORDS = 21 + 2 * ARRAYS };
enum { PER_ELEMENT, PER_COLUMN, PER_TILE, PER_TENSOR };
// How many of a block's threads lie side by side: `across`; the power of two from `across` on that wastes least;
// or as many as hold a row, in warps of `across` and from `least` to `most`.
enum { NO_PASS, FIXED, AT_LEAST, WHOLE_ROW };
// How many units a block takes along one axis.
enum { ONE, SEVERAL, ALL };
// An extent that is the tensor's own.
enum { WHOLE = 0 };

// How an array follows from the tensor's shape.
typedef struct {
    int per;
    uint64_t bits;  // From one entry to the next, or 0 if the operation has no such array.
    int is_written, is_transposed;
    uint64_t tile[2], padding[2];  // Along its own rows and columns.
    uint64_t growth[2];            // A group of m rows takes ceil(m * [0] / [1]) times the bytes of one row, or once if [1] is 0.
} array_plan;

// What the code asks of an array.
typedef struct {
    uint64_t element_bits;  // 0 unless it has the tensor's shape.
    uint64_t alignment;     // For the aligned functions.
    int is_source;          // Whether sums and surveys read it.
} demand;

// The reductions of one level.
typedef struct {
    uint64_t count;
    int is_ordered;  // Whether one depends on the elements' order.
} keys_plan;

// A pass, and the rectangle of the tensor, called a unit, that a block of threads takes in it.
typedef struct {
    int rule;
    uint64_t across, least, most;
    uint64_t threads;
    uint64_t chunks;                        // For each thread.
    int walks_down;                         // Whether they lie one below the other.
    uint64_t band;                          // The unit's height, or 0 for all that the threads can take.
    uint64_t strip_threads, strip_columns;  // Unless 0, each group of so many threads takes so many columns.
    int takes_down, takes_across;
    uint64_t joins;                         // Unless 0, contiguous rows of a multiple of this are seen as one.
} sweep;

@PLAN@
// ---- The driver

@DRIVER@
// ---- The rules

@RULES@
// ---- The buffers

@BUFFERS@
// ---- The interface

static const void *code_image(void);

int64_t @NAME@_bytes(const narrowcast_args *given, int buffer) {
    narrowcast_args args;
    call_words call;
    uint64_t sizes[ARRAYS + 1];
    int status = read_args(given, &args);
    if (status != NARROWCAST_OK) return status;
    for (int array = 0; array < ARRAYS; array++) {
        size_t *stride = stride_field(&args, array);
        if (stride && array != buffer) *stride = 0;
    }
    status = measure(&args, &call, sizes);
    if (status != NARROWCAST_OK) return status;
    if (buffer < 0 || buffer > NARROWCAST_WORKSPACE) return NARROWCAST_ERROR_UNKNOWN_BUFFER;
    return (int64_t)sizes[buffer];
}

int @NAME@_load(@NAME@_kernel *kernel) {
    if (!kernel) return NARROWCAST_ERROR_NULL_POINTER;
    memset(kernel, 0, sizeof *kernel);
    int status = load_module(&kernel->module, code_image());
    // Finding a function also ends a driver's lazy loading, which must not happen in a launch.
    for (int function = 0; function < FUNCTIONS && status == 0; function++)
        if (symbols[function]) status = find_function(&kernel->functions[function], kernel->module, symbols[function]);
    if (status != 0) @NAME@_unload(kernel);
    return status;
}

int @NAME@_unload(@NAME@_kernel *kernel) {
    if (!kernel) return NARROWCAST_ERROR_NULL_POINTER;
    int status = kernel->module ? unload_module(kernel->module) : 0;
    memset(kernel, 0, sizeof *kernel);
    return status;
}

int @FUNCTION@(const @NAME@_kernel *kernel, const narrowcast_args *given, driver_stream stream) {
    narrowcast_args args;
    call_words call;
    uint64_t sizes[ARRAYS + 1];
    launch_list list;
    if (!kernel || !kernel->module) return NARROWCAST_ERROR_NULL_POINTER;
    int status = read_args(given, &args);
    if (status == NARROWCAST_OK) status = measure(&args, &call, sizes);
    if (status == NARROWCAST_OK) status = take_addresses(&args, sizes, &call);
    if (status != NARROWCAST_OK) return status;
    if (call.rows * call.columns == 0) {
        // An empty tensor still has a global scale, outputs of its own and, with groups, padding.
        for (int array = 0; array < ARRAYS && status == 0; array++)
            if (arrays[array].is_written && sizes[array] != 0)
                status = queue_zeros((void *)(uintptr_t)call.arrays[array].address, (size_t)sizes[array], stream);
        return status;
    }
    if (!list_launches(&list, &call)) return NARROWCAST_ERROR_TOO_LARGE;
    for (int position = 0; position < list.count && status == 0; position++) {
        const launch *next = &list.items[position];
        uint64_t words[WORDS];
        memcpy(words, &next->args, sizeof words);
        status = queue_function(kernel->functions[next->function], next->blocks, next->threads, words, stream);
    }
    return status;
}

// ---- The code

// The bytes of @NAME@.@EXTENSION@ and then zeros, as little-endian words, which align it as the drivers need.
static const void *code_image(void) {
    static const uint64_t words[] = {
@CODE@    };
    return words;
}
