// These limits keep all arithmetic within 64 bits.
static const uint64_t most_spanned = UINT64_MAX >> 6, most_elements = (uint64_t)1 << 48;
static const uint64_t most_groups = 65535, most_padding = 256;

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

static int has_groups(const narrowcast_args *args) { return args->groups > 1 || args->group_ends; }

static int check_shape(const narrowcast_args *args) {
    uint64_t groups = has_groups(args) ? args->groups : 1;
    if (has_groups(args) && group_words == 0) return NARROWCAST_ERROR_GROUPS;
    if (args->group_ends && !takes_group_ends) return NARROWCAST_ERROR_GROUPS;
    if (!can_span(args->rows, args->columns)) return NARROWCAST_ERROR_TOO_LARGE;
    if (groups == 0 || groups > most_groups) return NARROWCAST_ERROR_GROUPS;
    if (!args->group_ends && args->rows % groups != 0) return NARROWCAST_ERROR_GROUPS;
    if ((has_layout || has_groups(args)) && !can_span(args->rows + most_padding * groups, args->columns + most_padding))
        return NARROWCAST_ERROR_TOO_LARGE;
    return args->columns > most_columns ? NARROWCAST_ERROR_TOO_LARGE : NARROWCAST_OK;
}

// The field that has the values from one row of an array to the next, if the caller chooses them.
static size_t *stride_field(narrowcast_args *args, int array) {
    if (arrays[array].bits == 0 || arrays[array].per != PER_ELEMENT) return NULL;
    if (array >= NARROWCAST_EXTRA_0) return &args->extra_strides[array - NARROWCAST_EXTRA_0];
    return array == NARROWCAST_INPUT ? &args->input_stride : array == NARROWCAST_OUTPUT ? &args->output_stride : NULL;
}

// The rows (axis 0) or the columns of an array for one tensor.
static uint64_t grid_side(const array_plan *array, int axis, uint64_t rows, uint64_t columns) {
    if (array->per == PER_TENSOR || (array->per == PER_COLUMN && axis == 0)) return 1;
    return tiles_along(axis == array->is_transposed ? rows : columns, array->tile[axis]);
}

static uint64_t grid_bytes(const array_plan *array, uint64_t rows, uint64_t columns) {
    uint64_t padded[2];
    for (int axis = 0; axis < 2; axis++)
        padded[axis] = divide_up(grid_side(array, axis, rows, columns), array->padding[axis]) * array->padding[axis];
    return padded[0] * divide_up(padded[1] * array->bits, 8);
}

// Groups with ends get room for any sizes.
static uint64_t array_bytes(const array_plan *array, const narrowcast_args *args) {
    if (!has_groups(args) || array->per == PER_COLUMN) return grid_bytes(array, args->rows, args->columns);
    uint64_t step = grid_bytes(array, 1, args->columns), numerator = array->growth[0], denominator = array->growth[1];
    if (denominator == 0) return args->groups * step;
    if (!args->group_ends) return args->groups * step * divide_up(args->rows / args->groups * numerator, denominator);
    return step * ((args->rows * numerator + args->groups * (denominator - 1)) / denominator);
}

// Checks the shape, the groups and the strides. It gives every buffer's size, and a call that lacks only its addresses.
static int measure(narrowcast_args *args, call_words *call, uint64_t sizes[ARRAYS + 1]) {
    uint64_t rows = args->rows, columns = args->columns;
    int status = check_shape(args);
    if (status != NARROWCAST_OK) return status;
    memset(call, 0, sizeof *call);
    for (int number = 0; number < ARRAYS; number++) {
        const array_plan *array = &arrays[number];
        const size_t *given = stride_field(args, number);
        uint64_t pitch = given && *given ? *given : grid_side(array, 1, rows, columns);
        if (given && pitch < columns) return NARROWCAST_ERROR_SHORT_STRIDE;
        if (given && !can_span(rows, pitch)) return NARROWCAST_ERROR_TOO_LARGE;
        int is_one_row = number >= NARROWCAST_EXTRA_0 && (array->per == PER_COLUMN || array->per == PER_TENSOR);
        call->arrays[number].stride = is_one_row ? 0 : divide_up(pitch * array->bits, 8);
        if (!given) sizes[number] = array_bytes(array, args);
        if (given) sizes[number] = rows * columns == 0 ? 0 : ((rows - 1) * pitch + columns) * (array->bits / 8);
    }
    if (rows * columns > most_elements) return NARROWCAST_ERROR_TOO_LARGE;
    call->rows = rows;
    call->columns = columns;
    call->seed = args->seed;
    call->row_origin = args->row_origin;
    call->column_origin = args->column_origin;
    call->groups = larger(args->groups, 1);
    sizes[NARROWCAST_WORKSPACE] = workspace_bytes(call);
    return NARROWCAST_OK;
}

// A wrong access would ruin the caller's whole context, so the mistakes that show are refused.
static int take_address(const void *pointer, uint64_t bytes, uint64_t alignment, uint64_t *word) {
    if (bytes == 0) return NARROWCAST_OK;
    *word = (uintptr_t)pointer;
    if (*word == 0) return NARROWCAST_ERROR_NULL_POINTER;
    if (*word % alignment != 0) return NARROWCAST_ERROR_MISALIGNED;
    return bytes > UINT64_MAX - *word ? NARROWCAST_ERROR_TOO_LARGE : NARROWCAST_OK;
}

static int take_addresses(const narrowcast_args *args, const uint64_t sizes[ARRAYS + 1], call_words *call) {
    const void *named[NARROWCAST_EXTRA_0] = {
        args->input, args->output,
        args->global_scale, args->scales, args->zero_points, args->codes, args->residuals,
        args->column_global_scale, args->column_scales, args->column_zero_points, args->column_codes,
        args->column_residuals};
    int status = take_address(args->group_ends, args->group_ends ? 4 * call->groups : 0, 4, &call->group_ends);
    for (int array = 0; array < ARRAYS && status == NARROWCAST_OK; array++) {
        const void *pointer = array < NARROWCAST_EXTRA_0 ? named[array] : args->extras[array - NARROWCAST_EXTRA_0];
        status = take_address(pointer, sizes[array], 1, &call->arrays[array].address);
    }
    if (status != NARROWCAST_OK) return status;
    return take_address(args->workspace, sizes[NARROWCAST_WORKSPACE], slot_size, &call->workspace);
}
