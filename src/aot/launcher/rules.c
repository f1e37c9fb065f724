// A function's first words, which place a thread.
typedef struct {
    uint64_t across, across_bits, unit_rows, unit_columns, height, width, row_leap, column_leap, last_row, last_column;
} grid_words;

// Its next words: where the workspace's later parts start.
typedef struct {
    uint64_t tile_slots, group_table, row_sums;
} region_words;

typedef struct {
    uint64_t address, stride;
} array_words;

// Its other words. Strides are in bytes.
typedef struct {
    uint64_t rows, columns, seed, row_origin, column_origin, workspace, groups, group_ends;
    array_words arrays[ARRAYS];
} call_words;

typedef struct {
    int function;
    unsigned blocks[3], threads;
    struct {
        grid_words grid;
        region_words regions;
        call_words call;
    } args;
} launch;

// All are worked out before any is queued.
typedef struct {
    int count;
    launch items[6];
} launch_list;

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }
static uint64_t divide_up(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }
static int is_multiple(uint64_t number, uint64_t of) { return of != 0 && number % of == 0; }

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
    const sweep *held = &passes[HELD];
    return held->rule == WHOLE_ROW ? columns <= held->most * held->chunks * chunk : held->rule != NO_PASS;
}

static region_words find_regions(const call_words *call) {
    // Every group may end in a ragged row of tiles.
    uint64_t groups = call->groups, height = tile[0];
    uint64_t down = height == WHOLE ? groups : (call->rows + groups * (height - 1)) / larger(height, 1);
    uint64_t tiles = is_held(call->columns) ? 0 : down * tiles_along(call->columns, tile[1]);
    region_words regions;
    regions.tile_slots = call->workspace + slot_size * tensor_keys.count * groups;
    regions.group_table = regions.tile_slots + slot_size * tile_keys.count * tiles;
    regions.row_sums = regions.group_table + 8 * group_words * (groups + 1);
    return regions;
}

static uint64_t workspace_bytes(const call_words *call) {
    if (call->rows * call->columns == 0) return 0;
    return find_regions(call).row_sums - call->workspace + 4 * row_sums * call->rows;
}

static int is_accessed(int pass, int array) { return demands[array].is_source || (pass != SUMS && pass != SURVEY); }

// One long row fills blocks, however narrow the tensor is.
static void join_rows(int pass, call_words *call) {
    for (int array = 0; array < ARRAYS; array++) {
        uint64_t bits = is_accessed(pass, array) ? demands[array].element_bits : 0;
        if (bits != 0 && call->arrays[array].stride * 8 != call->columns * bits) return;
    }
    if (!is_multiple(call->columns, passes[pass].joins)) return;
    call->columns *= call->rows;
    call->rows = 1;
}

// Whether every chunk is whole and aligned.
static int is_aligned(int pass, const call_words *call) {
    for (int array = 0; array < ARRAYS; array++) {
        uint64_t offsets = call->arrays[array].address | (call->rows == 1 ? 0 : call->arrays[array].stride);
        if (is_accessed(pass, array) && !is_multiple(offsets, demands[array].alignment)) return 0;
    }
    return is_multiple(call->rows, aligned_rows) && is_multiple(call->columns, chunk);
}

static uint64_t threads_down(const sweep *pass, uint64_t across) {
    return across == power_up(across) ? larger(pass->threads / across, 1) : 1;
}

static uint64_t unit_rows(const sweep *pass, uint64_t across) {
    return pass->band ? pass->band : threads_down(pass, across) * (pass->walks_down ? pass->chunks : 1);
}

static uint64_t unit_columns(const sweep *pass, uint64_t across) {
    if (pass->strip_threads) return across / pass->strip_threads * pass->strip_columns;
    return across * (pass->walks_down ? 1 : pass->chunks) * chunk;
}

// Each group starts a row of units.
static uint64_t units_down(const sweep *pass, uint64_t across, const call_words *call) {
    return divide_up(call->rows, unit_rows(pass, across)) + call->groups - 1;
}

static uint64_t count_units(const sweep *pass, uint64_t across, const call_words *call) {
    return units_down(pass, across, call) * divide_up(call->columns, unit_columns(pass, across));
}

static uint64_t threads_across(const sweep *pass, const call_words *call) {
    if (pass->rule == FIXED) return pass->across;
    if (pass->rule == WHOLE_ROW) {
        uint64_t chunks = divide_up(call->columns, chunk), warp = pass->across;
        uint64_t least = larger(divide_up(chunks, pass->chunks), smaller(chunks, pass->least));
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

// Adds a launch of one thread.
static launch *add_launch(launch_list *list, int function, const call_words *call) {
    launch *next = &list->items[list->count++];
    memset(next, 0, sizeof *next);
    next->function = function;
    next->blocks[0] = next->blocks[1] = next->blocks[2] = next->threads = 1;
    next->args.regions = find_regions(call);
    next->args.call = *call;
    return next;
}

// The setup zeroes the slots and the outputs' padding, and writes the groups' table.
static void add_setup(launch_list *list, const call_words *call) {
    uint64_t slots = (find_regions(call).group_table - call->workspace) / slot_size;
    int is_padded = !is_multiple(call->rows, unpadded[0]) || !is_multiple(call->columns, unpadded[1]);
    if (slots == 0 && !is_padded && group_words == 0) return;
    uint64_t threads = slots + (is_padded ? call->rows * call->columns / elements_per_setup_thread : 0);
    launch *next = add_launch(list, SETUP, call);
    next->blocks[0] = (unsigned)smaller(larger(divide_up(threads, setup_threads), 1), most_setup_blocks);
    next->threads = (unsigned)setup_threads;
    next->args.grid.column_leap = next->blocks[0] * setup_threads;
}

// Adds a pass if the plan has it, and says whether its grid fits.
static int add_pass(launch_list *list, int number, const call_words *whole) {
    const sweep *pass = &passes[number];
    if (pass->rule == NO_PASS) return 1;
    launch *next = add_launch(list, 0, whole);
    call_words *call = &next->args.call;
    join_rows(number, call);
    uint64_t across = threads_across(pass, call), threads = across * threads_down(pass, across);
    uint64_t unit[2] = {unit_rows(pass, across), unit_columns(pass, across)};
    uint64_t blocks[2] = {units_down(pass, across, call), divide_up(call->columns, unit[1])};
    int loops_down = pass->takes_down == SEVERAL;
    if (pass->takes_across == ALL) blocks[1] = 1;
    if (pass->takes_across == SEVERAL)
        blocks[1] = smaller(blocks[1], divide_up(most_looping_blocks, loops_down ? 1 : blocks[0]));
    if (loops_down) blocks[0] = smaller(blocks[0], divide_up(most_looping_blocks, blocks[1]));

    // HIP counts a grid's width in threads, and in 32 bits. The third dimension takes what the first or the second
    // cannot.
    uint64_t limits[2] = {most_grid_height, UINT32_MAX / threads};
    int deep = blocks[1] > limits[1];
    uint64_t depth = divide_up(blocks[deep], limits[deep]), layer[2] = {0, 0}, covered[2] = {blocks[0], blocks[1]};
    layer[deep] = blocks[deep] = divide_up(blocks[deep], depth);
    covered[deep] = blocks[deep] * depth;
    if (larger(depth, blocks[0]) > most_grid_height || covered[deep] > UINT32_MAX) return 0;

    next->function = FIRST_PASS + 2 * number + !is_aligned(number, call);
    next->blocks[0] = (unsigned)blocks[1];
    next->blocks[1] = (unsigned)blocks[0];
    next->blocks[2] = (unsigned)depth;
    next->threads = (unsigned)threads;
    grid_words *grid = &next->args.grid;
    grid->across = across;
    grid->across_bits = log2_up(across);
    grid->unit_rows = unit[0];
    grid->unit_columns = unit[1];
    grid->height = layer[0];
    grid->width = layer[1];
    grid->row_leap = covered[0] * unit[0];
    grid->column_leap = covered[1] * unit[1];
    grid->last_row = (call->rows - 1) / unit[0] * unit[0];
    grid->last_column = (call->columns - 1) / unit[1] * unit[1];
    return 1;
}

// Lists the launches for a tensor that is not empty, and says whether it is within the GPU's limits.
static int list_launches(launch_list *list, const call_words *call) {
    uint64_t rows = call->rows, columns = call->columns;
    if (tensor_keys.is_ordered && rows * columns > most_ordered) return 0;
    if (tile_keys.is_ordered && tile_length(rows, tile[0]) * tile_length(columns, tile[1]) > most_ordered) return 0;
    list->count = 0;
    add_setup(list, call);
    if (!add_pass(list, SUMS, call) || !add_pass(list, SURVEY, call)) return 0;
    int fits = is_held(columns) ? add_pass(list, HELD, call) : add_pass(list, GATHER, call) && add_pass(list, STREAMED, call);
    if (finishes) add_launch(list, FINISH, call)->blocks[0] = (unsigned)call->groups;
    return fits;
}
