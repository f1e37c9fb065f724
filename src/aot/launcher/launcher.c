// Launches the GPU kernel that @NAME@.h describes. `narrowcast compile` wrote this file. It has, in order: the driver's
// calls, a list of the work to queue, the rules that fill that list, the interface, and the code.

#include "@NAME@.h"

#include <string.h>

// Every GPU function takes WORDS 64-bit words.
enum { WORDS = @WORDS@, FUNCTIONS = @FUNCTIONS@, MOST_LAUNCHES = @MOST_LAUNCHES@ };
static const char *const symbols[FUNCTIONS] = {
@SYMBOLS@};

// ---- The driver

@DRIVER@
// ---- The work

typedef struct {
    uint64_t function, blocks[3], threads, words[WORDS];
} launch;

typedef struct {
    uint64_t address, bytes;
} byte_range;

// All of a call's work is listed before any is queued. A tensor without elements only has buffers to zero.
typedef struct {
    int launch_count, zeroed_count;
    launch launches[MOST_LAUNCHES];
    byte_range zeroed[NARROWCAST_FIELD_7];
} work_list;

// The rules below keep the host's addresses in integers, and read pointers as such.
typedef char pointers_have_64_bits[sizeof(void *) == 8 ? 1 : -1];
static void *pointer(uint64_t address) { return (void *)(uintptr_t)address; }
static uint8_t load_byte(uint64_t address) { return *(const unsigned char *)pointer(address); }
static void store_word(uint64_t address, uint64_t word) { memcpy(pointer(address), &word, sizeof word); }

static uint64_t load_word(uint64_t address) {
    uint64_t word;
    memcpy(&word, pointer(address), sizeof word);
    return word;
}

// Gives the address of a new launch, which is all zeros.
static uint64_t add_launch(uint64_t address) {
    work_list *list = (work_list *)pointer(address);
    return (uintptr_t)memset(&list->launches[list->launch_count++], 0, sizeof(launch));
}

static void add_zeros(uint64_t address, uint64_t start, uint64_t bytes) {
    work_list *list = (work_list *)pointer(address);
    byte_range range = {start, bytes};
    if (bytes != 0) list->zeroed[list->zeroed_count++] = range;
}

// ---- The rules, printed from those that narrowcast's own launcher follows. A status is a negative number.

@RULES@
// ---- The interface

static const void *code_image(void);

int64_t @NAME@_bytes(const narrowcast_args *args, int buffer) {
    return (int64_t)size_of_buffer((uintptr_t)args, (uint64_t)buffer);
}

int @NAME@_load(@NAME@_kernel *kernel) {
    if (!kernel) return NARROWCAST_ERROR_NULL_POINTER;
    memset(kernel, 0, sizeof *kernel);
    int status = load_module(&kernel->module, code_image());
    // Finding a function also ends a driver's lazy loading, which must not happen in a launch.
    for (int function = 0; function < FUNCTIONS && status == 0; function++)
        status = find_function(&kernel->functions[function], kernel->module, symbols[function]);
    if (status != 0) @NAME@_unload(kernel);
    return status;
}

int @NAME@_unload(@NAME@_kernel *kernel) {
    if (!kernel) return NARROWCAST_ERROR_NULL_POINTER;
    int status = kernel->module ? unload_module(kernel->module) : 0;
    memset(kernel, 0, sizeof *kernel);
    return status;
}

int @FUNCTION@(const @NAME@_kernel *kernel, const narrowcast_args *args, driver_stream stream) {
    if (!kernel || !kernel->module) return NARROWCAST_ERROR_NULL_POINTER;
    work_list list;
    list.launch_count = list.zeroed_count = 0;
    int status = (int)(int64_t)list_work((uintptr_t)args, (uintptr_t)&list);
    for (int position = 0; position < list.zeroed_count && status == 0; position++)
        status = queue_zeros(pointer(list.zeroed[position].address), (size_t)list.zeroed[position].bytes, stream);
    for (int position = 0; position < list.launch_count && status == 0; position++) {
        launch *next = &list.launches[position];
        const unsigned blocks[3] = {(unsigned)next->blocks[0], (unsigned)next->blocks[1], (unsigned)next->blocks[2]};
        status = queue_function(kernel->functions[next->function], blocks, (unsigned)next->threads, next->words, stream);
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
