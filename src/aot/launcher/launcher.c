// Launches the GPU kernel that @NAME@.h describes. `narrowcast compile` wrote this file. It has, in order: the kernel's
// plan, the driver's calls, the rules that turn a plan and a shape into launches, the interface, and the code.

#include "@NAME@.h"

#include <string.h>

// ---- The plan

enum { SURVEY, GATHER, HELD, STREAMED, PASSES };
// Function 0 clears the workspace. Each pass then has one for aligned tensors, and one for any.
enum { FUNCTIONS = 1 + 2 * PASSES };
// The arrays are the buffers before the workspace. Every function takes so many 64-bit words.
enum { ARRAYS = NARROWCAST_WORKSPACE, WORDS = 16 + 2 * ARRAYS };
enum { PER_ELEMENT, PER_TILE, PER_TENSOR };
// How many of a block's threads lie side by side: `across`; the power of two from `across` on that wastes least;
// or as many as hold a row, in warps of `across` and up to `most`.
enum { NO_PASS, FIXED, AT_LEAST, WHOLE_ROW };
// An extent that is the tensor's own.
enum { WHOLE = 0 };

typedef struct {
    int level;
    uint64_t bits;    // From one entry to the next, or 0 if the operation has no such array.
    int is_accessed;  // Whether the code reads or writes it.
} array_plan;

// The reductions of one level.
typedef struct {
    uint64_t count;
    int is_ordered;  // Whether one depends on the elements' order.
} keys_plan;

// The rectangle of the tensor, called a unit, that a block of threads takes.
typedef struct {
    int rule;
    uint64_t across, most;
    uint64_t threads;
    uint64_t chunks;                        // For each thread.
    int walks_down;                         // Whether they lie one below the other.
    uint64_t band;                          // The unit's height, or 0 for all that the threads can take.
    uint64_t strip_threads, strip_columns;  // Unless 0, each group of so many threads takes so many columns.
} footprint;

@PLAN@
// ---- The driver

@DRIVER@
// ---- The rules

// These limits keep all arithmetic within 64 bits.
static const uint64_t most_spanned = UINT64_MAX >> 6, most_elements = (uint64_t)1 << 48;
// A slot of the workspace holds one reduction's key, with 32 bits for an element's position.
static const uint64_t slot_size = 8, most_ordered = UINT32_MAX - 7;
static const uint64_t clearing_threads = 256, most_clearing_blocks = 65536, most_looping_blocks = 2048;
static const uint64_t most_grid_height = 65535, least_across = 4;

// A function's first words, which place a thread.
typedef struct {
    uint64_t across, across_bits, unit_rows, unit_columns, height, width, row_leap, column_leap, last_row, last_column;
} grid_words;

typedef struct {
    uint64_t address, stride;
} array_words;

// Its other words. Strides are in bytes.
typedef struct {
    uint64_t rows, columns, seed, row_origin, column_origin, workspace;
    array_words arrays[ARRAYS];
} call_words;

typedef struct {
    int function;
    unsigned blocks[3], threads;
    grid_words grid;
    call_words call;
} launch;

// All are worked out before any is queued.
typedef struct {
    int count;
    launch items[4];
} launch_list;

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint64_t divide_up(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }

static uint64_t log2_up(uint64_t number) {
    uint64_t bits = 0;
    while ((uint64_t)1 << bits < number) bits++;
    return bits;
}

static uint64_t power_up(uint64_t number) { return (uint64_t)1 << log2_up(number); }
static uint64_t power_down(uint64_t number) { return power_up(number + 1) / 2; }

static uint64_t tiles_along(uint64_t length, uint64_t extent) {
    return divide_up(length, extent == WHOLE ? larger(length, 1) : extent);
}

static uint64_t tile_length(uint64_t length, uint64_t extent) {
    return extent == WHOLE ? length : smaller(length, extent);
}

// Whether a block holds whole tiles in its registers.
static int is_held(uint64_t columns) {
    const footprint *held = &passes[HELD];
    return held->rule == WHOLE_ROW ? columns <= held->most * held->chunks * chunk : held->rule != NO_PASS;
}

static uint64_t count_slots(uint64_t rows, uint64_t columns) {
    uint64_t tiles = is_held(columns) ? 0 : tiles_along(rows, tile[0]) * tiles_along(columns, tile[1]);
    return rows * columns == 0 ? 0 : tensor_keys.count + tile_keys.count * tiles;
}

static int can_span(uint64_t rows, uint64_t length) { return larger(length, 1) <= most_spanned / larger(rows, 1); }

// Copies the arguments of any release's caller. Fields that it lacks are zero, and those that this file lacks must be.
static int read_args(const narrowcast_args *given, narrowcast_args *args) {
    if (!given) return NARROWCAST_ERROR_NULL_POINTER;
    size_t size = given->size;
    if (size < NARROWCAST_ARGS_FIRST_SIZE || size > NARROWCAST_ARGS_MAX_SIZE) return NARROWCAST_ERROR_ARGS_SIZE;
    for (size_t byte = sizeof *args; byte < size; byte++)
        if (((const unsigned char *)given)[byte] != 0) return NARROWCAST_ERROR_ARGS_SIZE;
    memset(args, 0, sizeof *args);
    memcpy(args, given, size < sizeof *args ? size : sizeof *args);
    return NARROWCAST_OK;
}

// Checks the shape and the strides. It gives every buffer's size, and a call that lacks only its addresses.
static int measure(const narrowcast_args *args, call_words *call, uint64_t sizes[ARRAYS + 1]) {
    uint64_t rows = args->rows, columns = args->columns;
    if (!can_span(rows, columns)) return NARROWCAST_ERROR_TOO_LARGE;
    memset(call, 0, sizeof *call);
    for (int array = 0; array < ARRAYS; array++) {
        uint64_t bits = arrays[array].bits, height = rows, width = columns, pitch = 0;
        if (arrays[array].level == PER_TILE) {
            height = tiles_along(rows, stored_tile[0]);
            width = tiles_along(columns, stored_tile[1]);
        }
        if (arrays[array].level == PER_TENSOR) height = width = 1;
        if (bits != 0 && array == NARROWCAST_INPUT) pitch = args->input_stride;
        if (bits != 0 && array == NARROWCAST_OUTPUT) pitch = args->output_stride;
        if (pitch == 0) pitch = width;
        if (pitch < width) return NARROWCAST_ERROR_SHORT_STRIDE;
        if (!can_span(height, pitch)) return NARROWCAST_ERROR_TOO_LARGE;
        uint64_t stride = divide_up(pitch * bits, 8);
        call->arrays[array].stride = stride;
        sizes[array] = height * width == 0 ? 0 : (height - 1) * stride + divide_up(width * bits, 8);
    }
    if (rows * columns > most_elements) return NARROWCAST_ERROR_TOO_LARGE;
    sizes[NARROWCAST_WORKSPACE] = slot_size * count_slots(rows, columns);
    call->rows = rows;
    call->columns = columns;
    call->seed = args->seed;
    call->row_origin = args->row_origin;
    call->column_origin = args->column_origin;
    return NARROWCAST_OK;
}

// A wrong access would ruin the caller's whole context, so the mistakes that show are refused.
static int take_addresses(const narrowcast_args *args, const uint64_t sizes[ARRAYS + 1], call_words *call) {
    const void *pointers[ARRAYS + 1] = {args->input,       args->output, args->global_scale, args->scales,
                                        args->zero_points, args->codes,  args->residuals,    args->workspace};
    for (int buffer = 0; buffer <= ARRAYS; buffer++) {
        uint64_t address = (uintptr_t)pointers[buffer];
        if (sizes[buffer] == 0) continue;
        if (address == 0) return NARROWCAST_ERROR_NULL_POINTER;
        if (buffer == NARROWCAST_WORKSPACE && address % slot_size != 0) return NARROWCAST_ERROR_MISALIGNED;
        if (sizes[buffer] > UINT64_MAX - address) return NARROWCAST_ERROR_TOO_LARGE;
        *(buffer < ARRAYS ? &call->arrays[buffer].address : &call->workspace) = address;
    }
    return NARROWCAST_OK;
}

static int is_contiguous(const call_words *call, int array) {
    return !arrays[array].is_accessed || call->arrays[array].stride * 8 == call->columns * arrays[array].bits;
}

static int can_join_rows(const call_words *call) {
    for (int array = 0; array < ARRAYS; array++)
        if (arrays[array].level == PER_ELEMENT && !is_contiguous(call, array)) return 0;
    return joins_rows && tile[1] != WHOLE && call->columns % larger(tile[1], 1) == 0;
}

// One long row fills blocks, however narrow the tensor is.
static void join_rows(call_words *call) {
    call->columns *= call->rows;
    call->rows = 1;
}

// Whether every chunk is whole, and aligned to the greatest power of two up to 16 that divides its bytes.
static int is_aligned(const call_words *call) {
    for (int array = 0; array < ARRAYS; array++) {
        uint64_t bytes = (arrays[array].level == PER_ELEMENT ? chunk : 1) * arrays[array].bits / 8, alignment = 16;
        uint64_t offsets = call->arrays[array].address | (call->rows == 1 ? 0 : call->arrays[array].stride);
        while (bytes % alignment != 0) alignment /= 2;
        if (arrays[array].is_accessed && offsets % alignment != 0) return 0;
    }
    return call->columns % chunk == 0;
}

static uint64_t threads_down(const footprint *pass, uint64_t across) {
    return across == power_up(across) ? larger(pass->threads / across, 1) : 1;
}

static uint64_t unit_rows(const footprint *pass, uint64_t across) {
    return pass->band ? pass->band : threads_down(pass, across) * (pass->walks_down ? pass->chunks : 1);
}

static uint64_t unit_columns(const footprint *pass, uint64_t across) {
    if (pass->strip_threads) return across / pass->strip_threads * pass->strip_columns;
    return across * (pass->walks_down ? 1 : pass->chunks) * chunk;
}

static uint64_t count_units(const footprint *pass, uint64_t across, const call_words *call) {
    return divide_up(call->rows, unit_rows(pass, across)) * divide_up(call->columns, unit_columns(pass, across));
}

static uint64_t threads_across(const footprint *pass, const call_words *call) {
    if (pass->rule == FIXED) return pass->across;
    if (pass->rule == WHOLE_ROW) {
        uint64_t chunks = divide_up(call->columns, chunk), warp = pass->across;
        uint64_t least = larger(divide_up(chunks, pass->chunks), smaller(chunks, least_across));
        return least <= warp ? power_up(least) : divide_up(least, warp) * warp;
    }
    uint64_t best = power_down(pass->threads);
    for (uint64_t narrower = best / 2; narrower >= power_down(pass->across); narrower /= 2) {
        // Wide units are read faster, so a narrower one must save a sixteenth.
        uint64_t count = count_units(pass, best, call);
        if (count_units(pass, narrower, call) < count - count / 16) best = narrower;
    }
    return best;
}

static void add_clearing(launch_list *list, uint64_t workspace, uint64_t slots) {
    if (slots == 0) return;
    launch *next = &list->items[list->count++];
    memset(next, 0, sizeof *next);
    next->blocks[0] = (unsigned)smaller(divide_up(slots, clearing_threads), most_clearing_blocks);
    next->blocks[1] = next->blocks[2] = 1;
    next->threads = (unsigned)clearing_threads;
    next->grid.column_leap = next->blocks[0] * clearing_threads;
    next->call.workspace = workspace;
    next->call.columns = slots;
}

// Adds a pass if the plan has it, and says whether its grid fits. Along an axis that loops, a block may take several
// units in turn.
static int add_pass(launch_list *list, int number, const call_words *call, int loops_down, int loops_across) {
    const footprint *pass = &passes[number];
    if (pass->rule == NO_PASS) return 1;
    uint64_t across = threads_across(pass, call), threads = across * threads_down(pass, across);
    uint64_t unit[2] = {unit_rows(pass, across), unit_columns(pass, across)};
    uint64_t blocks[2] = {divide_up(call->rows, unit[0]), divide_up(call->columns, unit[1])};
    if (loops_across) blocks[1] = smaller(blocks[1], divide_up(most_looping_blocks, loops_down ? 1 : blocks[0]));
    if (loops_down) blocks[0] = smaller(blocks[0], divide_up(most_looping_blocks, blocks[1]));

    // HIP counts a grid's width in threads, and in 32 bits. The third dimension takes what the first or the second
    // cannot.
    uint64_t limits[2] = {most_grid_height, UINT32_MAX / threads};
    int deep = blocks[1] > limits[1];
    uint64_t depth = divide_up(blocks[deep], limits[deep]), layer[2] = {0, 0}, covered[2] = {blocks[0], blocks[1]};
    layer[deep] = blocks[deep] = divide_up(blocks[deep], depth);
    covered[deep] = blocks[deep] * depth;
    if (larger(depth, blocks[0]) > most_grid_height || covered[deep] > UINT32_MAX) return 0;

    launch *next = &list->items[list->count++];
    next->function = 1 + 2 * number + !is_aligned(call);
    next->blocks[0] = (unsigned)blocks[1];
    next->blocks[1] = (unsigned)blocks[0];
    next->blocks[2] = (unsigned)depth;
    next->threads = (unsigned)threads;
    next->grid.across = across;
    next->grid.across_bits = log2_up(across);
    next->grid.unit_rows = unit[0];
    next->grid.unit_columns = unit[1];
    next->grid.height = layer[0];
    next->grid.width = layer[1];
    next->grid.row_leap = covered[0] * unit[0];
    next->grid.column_leap = covered[1] * unit[1];
    next->grid.last_row = (call->rows - 1) / unit[0] * unit[0];
    next->grid.last_column = (call->columns - 1) / unit[1] * unit[1];
    next->call = *call;
    return 1;
}

// Lists the launches for a tensor that is not empty, and says whether it is within the GPU's limits.
static int list_launches(launch_list *list, const call_words *call) {
    uint64_t rows = call->rows, columns = call->columns;
    if (tensor_keys.is_ordered && rows * columns > most_ordered) return 0;
    if (tile_keys.is_ordered && tile_length(rows, tile[0]) * tile_length(columns, tile[1]) > most_ordered) return 0;
    list->count = 0;
    add_clearing(list, call->workspace, count_slots(rows, columns));

    call_words input = *call, whole = *call;
    memset(input.arrays, 0, sizeof input.arrays);
    input.arrays[NARROWCAST_INPUT] = call->arrays[NARROWCAST_INPUT];
    if (is_contiguous(call, NARROWCAST_INPUT)) join_rows(&input);
    if (!add_pass(list, SURVEY, &input, 1, 1)) return 0;

    if (can_join_rows(call)) join_rows(&whole);
    if (is_held(whole.columns)) return add_pass(list, HELD, &whole, 0, 0);
    return add_pass(list, GATHER, &whole, tile[0] == WHOLE, tile[1] == WHOLE) && add_pass(list, STREAMED, &whole, 0, 0);
}

// ---- The interface

static const void *code_image(void);

int64_t @NAME@_bytes(const narrowcast_args *given, int buffer) {
    narrowcast_args args;
    call_words call;
    uint64_t sizes[ARRAYS + 1];
    int status = read_args(given, &args);
    if (status != NARROWCAST_OK) return status;
    if (buffer != NARROWCAST_INPUT) args.input_stride = 0;
    if (buffer != NARROWCAST_OUTPUT) args.output_stride = 0;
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
        // An empty tensor still has a global scale.
        size_t bytes = writes_parts ? (size_t)sizes[NARROWCAST_GLOBAL_SCALE] : 0;
        return bytes != 0 ? queue_zeros(args.global_scale, bytes, stream) : 0;
    }
    if (!list_launches(&list, &call)) return NARROWCAST_ERROR_TOO_LARGE;
    for (int position = 0; position < list.count && status == 0; position++) {
        const launch *next = &list.items[position];
        uint64_t words[WORDS];
        memcpy(words, &next->grid, sizeof next->grid);
        memcpy(words + sizeof next->grid / sizeof(uint64_t), &next->call, sizeof next->call);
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
