// Uses the installed library as a C or C++ program would. scripts/consumers builds and runs it.
//
// Its arguments are the back ends to compare with the reference.

#define _POSIX_C_SOURCE 200809L

#include <narrowcast.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define FAILS(call, status, words) CHECK((call) == NARROWCAST_ERROR_##status && strstr(narrowcast_last_error(), words))

// Large enough to be shared among threads.
enum { ROWS = 130, COLUMNS = 1031 };

static float values[ROWS * COLUMNS];

static void check(int holds, const char *text, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, narrowcast_last_error());
        exit(1);
    }
}

static narrowcast_args new_args(size_t rows, size_t columns) {
    narrowcast_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.rows = rows;
    args.columns = columns;
    return args;
}

static narrowcast_options new_options(const char *backend) {
    narrowcast_options options = {sizeof options, 0, 0, backend, 0, 0, 0};
    return options;
}

static int try_compile(const char *text, int operation, int input, const narrowcast_options *options,
                       narrowcast_kernel **kernel) {
    narrowcast_recipe *recipe;
    CHECK(narrowcast_recipe_parse(text, &recipe) == NARROWCAST_OK);
    int status = narrowcast_kernel_compile(recipe, operation, input, options, kernel);
    narrowcast_recipe_free(recipe);
    CHECK((status == NARROWCAST_OK) == (*kernel != NULL));
    return status;
}

static narrowcast_kernel *compile(const char *text, int operation, const char *backend) {
    narrowcast_options options = new_options(backend);
    narrowcast_kernel *kernel;
    CHECK(try_compile(text, operation, NARROWCAST_TYPE_F32, &options, &kernel) == NARROWCAST_OK);
    return kernel;
}

// Quantizes and dequantizes `values` into one block that holds the output and every part.
static char *round_trip(const char *text, const char *backend, size_t threads, size_t *size) {
    narrowcast_kernel *quantize = compile(text, NARROWCAST_OP_QUANTIZE, backend);
    narrowcast_kernel *dequantize = compile(text, NARROWCAST_OP_DEQUANTIZE, backend);
    narrowcast_args args = new_args(ROWS, COLUMNS);
    void **fields[] = {&args.output, &args.global_scale, &args.scales, &args.zero_points, &args.codes, &args.residuals};
    size_t starts[7] = {0};
    for (int field = 0; field < 6; field++) {
        int64_t bytes = narrowcast_kernel_bytes(quantize, &args, NARROWCAST_OUTPUT + field);
        CHECK(bytes >= 0);
        starts[field + 1] = starts[field] + (size_t)bytes;
    }
    char *block = (char *)calloc(*size = starts[6], 1);
    for (int field = 0; field < 6; field++) {
        *fields[field] = block + starts[field];
    }
    args.input = values;
    args.seed = 12;
    CHECK(narrowcast_kernel_run(quantize, &args, threads) == NARROWCAST_OK);
    CHECK(narrowcast_kernel_run(dequantize, &args, threads) == NARROWCAST_OK);
    narrowcast_kernel_free(quantize);
    narrowcast_kernel_free(dequantize);
    return block;
}

static void gives_the_references_bytes(const char *text, const char *backend) {
    size_t expected_size, size;
    char *expected = round_trip(text, "reference", 1, &expected_size);
    for (size_t threads = 0; threads <= 1; threads++) {
        char *found = round_trip(text, backend, threads, &size);
        CHECK(size == expected_size && memcmp(found, expected, size) == 0);
        free(found);
    }
    free(expected);
}

static void gives_known_bytes(void) {
    const float input[3] = {0.1f, 4.875f, 13.0f};
    unsigned char codes[3], scale;
    narrowcast_kernel *kernel;
    CHECK(try_compile("mxfp8", NARROWCAST_OP_QUANTIZE, NARROWCAST_TYPE_F32, NULL, &kernel) == NARROWCAST_OK);
    narrowcast_args args = new_args(1, 3);
    args.input = input;
    args.codes = codes;
    args.scales = &scale;
    CHECK(narrowcast_kernel_run(kernel, &args, 1) == NARROWCAST_OK);
    // 3.25, 160 and 416 in E4M3, times 2^-5.
    CHECK(codes[0] == 0x45 && codes[1] == 0x72 && codes[2] == 0x7d && scale == 127 - 5);
    narrowcast_kernel_free(kernel);
}

static void refuses_bad_recipes(const char *existing_file) {
    narrowcast_recipe *recipe = (narrowcast_recipe *)values;
    FAILS(narrowcast_recipe_parse("recipe r { format: e4m33 }", &recipe), RECIPE, "^^^^^");
    CHECK(recipe == NULL);
    FAILS(narrowcast_recipe_parse("mxfp9", &recipe), RECIPE, "did you mean");
    FAILS(narrowcast_recipe_parse("mxfp8(nothing=1)", &recipe), RECIPE, "unknown parameter");
    FAILS(narrowcast_recipe_parse("\xff", &recipe), RECIPE, "UTF-8");
    FAILS(narrowcast_recipe_parse(NULL, &recipe), NULL_POINTER, "`text`");
    FAILS(narrowcast_recipe_parse("mxfp8", NULL), NULL_POINTER, "`recipe`");

    FILE *file = fopen(existing_file, "w");
    CHECK(file && fputs("recipe r { format: e4m3 }", file) >= 0 && fclose(file) == 0);
    FAILS(narrowcast_recipe_parse(existing_file, &recipe), RECIPE, "unknown preset");
    CHECK(remove(existing_file) == 0);
}

static void refuses_bad_choices(int has_llvm) {
    const int quantize = NARROWCAST_OP_QUANTIZE, f32 = NARROWCAST_TYPE_F32;
    narrowcast_kernel *kernel;
    FAILS(narrowcast_kernel_compile(NULL, quantize, f32, NULL, &kernel), NULL_POINTER, "`recipe`");
    FAILS(narrowcast_kernel_compile(NULL, quantize, f32, NULL, NULL), NULL_POINTER, "`kernel`");
    FAILS(try_compile("mxfp8", 0, f32, NULL, &kernel), UNKNOWN_CHOICE, "operation 0");
    FAILS(try_compile("mxfp8", quantize, -1, NULL, &kernel), UNKNOWN_CHOICE, "type -1");

    struct {
        narrowcast_options known;
        size_t later;
    } grown = {new_options("cranelif"), 0};
    narrowcast_options *options = &grown.known;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNKNOWN_CHOICE, "cranelift");
    options->backend = "llvm";
    if (!has_llvm) {
        FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNAVAILABLE, "needs MLIR");
    }
    options->backend = NULL;
    options->output = 4;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNKNOWN_CHOICE, "type 4");
    options->output = 0;
    options->packing = 3;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNKNOWN_CHOICE, "packing 3");
    options->packing = 0;
    options->scale_layout = 4;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNKNOWN_CHOICE, "scale layout 4");
    options->scale_layout = 0;
    options->outputs = 5;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), UNKNOWN_CHOICE, "outputs 5");
    options->outputs = NARROWCAST_OUTPUTS_ROWS_AND_COLUMNS;
    FAILS(try_compile("mxfp8", NARROWCAST_OP_DEQUANTIZE, f32, options, &kernel), COMPILE, "`rows+columns`");
    FAILS(try_compile("bitnet/absmean", quantize, f32, options, &kernel), COMPILE, "no column output");
    options->outputs = 0;
    options->size = offsetof(narrowcast_options, grouped) + sizeof options->grouped - 1;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), ARGS_SIZE, "`options->size`");
    options->size = sizeof grown;
    CHECK(try_compile("mxfp8", quantize, f32, options, &kernel) == NARROWCAST_OK);
    narrowcast_kernel_free(kernel);
    grown.later = 1;
    FAILS(try_compile("mxfp8", quantize, f32, options, &kernel), ARGS_SIZE, "this version");
}

static void refuses_a_recipe_past_the_limits(void) {
    static char text[1 << 17];
    char *end = text + sprintf(text, "recipe r { format: e4m3, let v0 = x,");
    for (int step = 1; step <= 2000; step++) {
        end += sprintf(end, "let v%d = round(v%d, e5m2, up),", step, step - 1);
    }
    strcpy(end, "element: v2000 }");
    narrowcast_kernel *kernel;
    FAILS(try_compile(text, NARROWCAST_OP_QUANTIZE, NARROWCAST_TYPE_F32, NULL, &kernel), COMPILE, "too complex");
}

static void sizes_follow_the_arguments(void) {
    narrowcast_kernel *kernel = compile("nvfp4", NARROWCAST_OP_QUANTIZE, NULL);
    narrowcast_args args = new_args(3, 17);
    args.input_stride = 20;
    const int64_t expected[NARROWCAST_WORKSPACE + 1] = {(2 * 20 + 17) * 4, 3 * 17 * 4, 4, 3 * 2, 0, 3 * 9};
    for (int buffer = NARROWCAST_INPUT; buffer <= NARROWCAST_WORKSPACE; buffer++) {
        CHECK(narrowcast_kernel_bytes(kernel, &args, buffer) == expected[buffer]);
    }
    FAILS(narrowcast_kernel_bytes(kernel, &args, -1), UNKNOWN_BUFFER, "buffer -1");
    FAILS(narrowcast_kernel_bytes(kernel, &args, 1000), UNKNOWN_BUFFER, "buffer 1000");
    FAILS(narrowcast_kernel_bytes(NULL, &args, NARROWCAST_CODES), NULL_POINTER, "`kernel`");
    FAILS(narrowcast_kernel_bytes(kernel, NULL, NARROWCAST_CODES), NULL_POINTER, "`args`");
    args.output_stride = 16;
    FAILS(narrowcast_kernel_bytes(kernel, &args, NARROWCAST_OUTPUT), SHORT_STRIDE, "16");
    CHECK(narrowcast_kernel_bytes(kernel, &args, NARROWCAST_INPUT) == expected[NARROWCAST_INPUT]);
    args.input_stride = SIZE_MAX;
    FAILS(narrowcast_kernel_bytes(kernel, &args, NARROWCAST_INPUT), TOO_LARGE, "too large");
    CHECK(narrowcast_kernel_bytes(kernel, &args, NARROWCAST_CODES) == expected[NARROWCAST_CODES]);
    args.rows = SIZE_MAX;
    FAILS(narrowcast_kernel_bytes(kernel, &args, NARROWCAST_CODES), TOO_LARGE, "too large");

    float global_scale = 1.0f;
    args = new_args(0, 17);
    args.global_scale = &global_scale;
    CHECK(narrowcast_kernel_run(kernel, &args, 0) == NARROWCAST_OK && global_scale == 0.0f);
    narrowcast_kernel_free(kernel);
}

static void a_refused_run_writes_nothing(void) {
    narrowcast_kernel *kernel = compile("mxfp8", NARROWCAST_OP_QUANTIZE, NULL);
    unsigned char block[66] = {0}, zeros[66] = {0};
    struct {
        narrowcast_args known;
        size_t later;
    } grown = {new_args(2, 32), 1};
    grown.known.input = values;
    grown.known.codes = block;
    grown.known.scales = block + 64;
    narrowcast_args args = grown.known, *valid = &grown.known;

    FAILS(narrowcast_kernel_run(NULL, &args, 1), NULL_POINTER, "`kernel`");
    FAILS(narrowcast_kernel_run(kernel, NULL, 1), NULL_POINTER, "`args`");
#define REFUSES(change, status, words) \
    (args = *valid, args.change, FAILS(narrowcast_kernel_run(kernel, &args, 1), status, words))
    REFUSES(size = NARROWCAST_ARGS_FIRST_SIZE - 1, ARGS_SIZE, "`args->size`");
    REFUSES(size = NARROWCAST_ARGS_MAX_SIZE + 1, ARGS_SIZE, "`args->size`");
    REFUSES(input = NULL, NULL_POINTER, "`args->input`");
    REFUSES(scales = NULL, NULL_POINTER, "`args->scales`");
    REFUSES(input_stride = 31, SHORT_STRIDE, "31");
    REFUSES(rows = SIZE_MAX / 2, TOO_LARGE, "too large");
    REFUSES(scales = block + 63, OVERLAP, "`args->codes` overlaps `args->scales`");
    REFUSES(codes = values + 63, OVERLAP, "`args->codes` overlaps `args->input`");
    REFUSES(groups = 2, GROUPS, "`grouped`");
    grown.known.size = sizeof grown;
    FAILS(narrowcast_kernel_run(kernel, &grown.known, 1), ARGS_SIZE, "this version");
    CHECK(memcmp(block, zeros, sizeof block) == 0);

    // A later release's field may be zero, and what the operation does not use is ignored.
    grown.later = 0;
    grown.known.output = grown.known.residuals = block;
    grown.known.output_stride = 1;
    CHECK(narrowcast_kernel_run(kernel, &grown.known, SIZE_MAX) == NARROWCAST_OK && block[65] != 0);
    narrowcast_kernel_free(kernel);
}

static void checks_extras_and_groups(void) {
    const char *text = "recipe r { input up per element, x: input * up, tile: [1, *], format: int8,"
                       "scale: f32 = amax / 127, output seen per tensor = tensor.amax }";
    narrowcast_options options = new_options(NULL);
    narrowcast_kernel *kernel;
    options.grouped = 1;
    CHECK(try_compile(text, NARROWCAST_OP_QUANTIZE, NARROWCAST_TYPE_F32, &options, &kernel) == NARROWCAST_OK);
    CHECK(narrowcast_kernel_extra(kernel, "up") == 0 && narrowcast_kernel_extra(kernel, "seen") == 1);
    FAILS(narrowcast_kernel_extra(kernel, "sean"), UNKNOWN_BUFFER, "did you mean `seen`?");
    FAILS(narrowcast_kernel_extra(kernel, NULL), NULL_POINTER, "`name`");
    FAILS(narrowcast_kernel_extra(NULL, "up"), NULL_POINTER, "`kernel`");

    float input[] = {1, 2, 3, 4, 5, 6}, up[] = {2, 2, 3, 3, 1, 1}, scales[3] = {0}, seen[2] = {0};
    uint32_t ends[] = {1, 3, 2};
    int8_t codes[6] = {0};
    narrowcast_args args, whole = new_args(3, 2);
    narrowcast_args *valid = &whole;
    valid->input = input;
    valid->codes = codes;
    valid->scales = scales;
    valid->extras[0] = up;
    valid->extras[1] = seen;
    valid->groups = 2;
    valid->group_ends = ends;
    CHECK(narrowcast_kernel_bytes(kernel, valid, NARROWCAST_EXTRA_1) == sizeof seen);
    REFUSES(extras[0] = NULL, NULL_POINTER, "`args->extras[0]`");
    REFUSES(extra_strides[0] = 1, SHORT_STRIDE, "1");
    REFUSES(extras[1] = up + 5, OVERLAP, "`args->extras[1]` overlaps `args->extras[0]`");
    REFUSES(codes = ends, OVERLAP, "`args->group_ends` overlaps `args->codes`");
    REFUSES(group_ends = (const uint32_t *)((uintptr_t)ends + 1), MISALIGNED, "`args->group_ends`");
    REFUSES(group_ends = ends + 1, GROUPS, "must not decrease");
    REFUSES(group_ends = NULL, GROUPS, "not 2 matrices");
    REFUSES(groups = 1, GROUPS, "the last ends at row 1");
    REFUSES(groups = 0, GROUPS, "not 0");
    REFUSES(groups = SIZE_MAX, GROUPS, "1 to 65535");
    REFUSES(columns = 65537, TOO_LARGE, "at most 65536 columns");
    CHECK(codes[1] == 0 && seen[0] == 0);
    CHECK(narrowcast_kernel_run(kernel, valid, 1) == NARROWCAST_OK && codes[1] == 127 && seen[0] == 4 && seen[1] == 12);
    narrowcast_kernel_free(kernel);
}

static void stores_fields(void) {
    const char *text = "recipe r { tile: [1, 2], tile block: [1, 4], format: uint8, store top: f32 per block = block.max,"
                       "store low: f32 per tile = tile.min, element: x - low, value: code + low }";
    narrowcast_options options = new_options(NULL);
    narrowcast_kernel *kernel;
    CHECK(try_compile(text, NARROWCAST_OP_QUANTIZE, NARROWCAST_TYPE_F32, &options, &kernel) == NARROWCAST_OK);
    CHECK(narrowcast_kernel_field(kernel, "top") == 0 && narrowcast_kernel_field(kernel, "low") == 1);
    FAILS(narrowcast_kernel_field(kernel, "lou"), UNKNOWN_BUFFER, "did you mean `low`?");

    float input[] = {1, 3, 9, 5}, top = 0, low[2] = {0};
    uint8_t codes[4] = {0};
    narrowcast_args args, whole = new_args(1, 4);
    narrowcast_args *valid = &whole;
    valid->input = input;
    valid->codes = codes;
    valid->fields[0] = &top;
    valid->fields[1] = low;
    CHECK(narrowcast_kernel_bytes(kernel, valid, NARROWCAST_FIELD_1) == sizeof low);
    REFUSES(fields[1] = NULL, NULL_POINTER, "`args->fields[1]`");
    CHECK(narrowcast_kernel_run(kernel, valid, 1) == NARROWCAST_OK);
    CHECK(top == 9 && low[0] == 1 && low[1] == 5 && codes[1] == 2 && codes[2] == 4);
    narrowcast_kernel_free(kernel);
}

static void *fail_on_this_thread(void *unused) {
    CHECK(strcmp(narrowcast_last_error(), "") == 0);
    FAILS(narrowcast_kernel_run(NULL, NULL, 1), NULL_POINTER, "`kernel`");
    return unused;
}

static void each_thread_has_its_own_error(void) {
    pthread_t thread;
    FAILS(narrowcast_recipe_parse("mxfp8", NULL), NULL_POINTER, "`recipe`");
    const char *message = narrowcast_last_error();
    CHECK(pthread_create(&thread, NULL, fail_on_this_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    gives_known_bytes();
    CHECK(message == narrowcast_last_error() && strstr(message, "`recipe`"));
}

// The thread pool panics if it cannot start, as when no thread's stack can be mapped.
static void a_panic_becomes_a_status(void) {
    static float output[ROWS * COLUMNS];
    setenv("RUST_MIN_STACK", "1000000000000000000", 1);
    narrowcast_kernel *kernel = compile("mxfp8", NARROWCAST_OP_FAKE_QUANTIZE, "cranelift");
    narrowcast_args args = new_args(ROWS, COLUMNS);
    args.input = values;
    args.output = output;
    FAILS(narrowcast_kernel_run(kernel, &args, 2), INTERNAL, "panicked: ");
    CHECK(narrowcast_kernel_run(kernel, &args, 1) == NARROWCAST_OK && output[1] != 0.0f);
    narrowcast_kernel_free(kernel);
}

int main(int count, char **arguments) {
    for (size_t index = 0; index < ROWS * COLUMNS; index++) {
        values[index] = (float)((int)(index * 7919 % 2003) - 1001) / (float)(1 + index / 48 % 97);
    }
    if (count == 2 && strcmp(arguments[1], "--panic") == 0) {
        a_panic_becomes_a_status();
        return 0;
    }
    CHECK(count > 1 && strcmp(narrowcast_version(), NARROWCAST_VERSION) == 0);
    int has_llvm = 0;
    for (int index = 1; index < count; index++) {
        has_llvm |= strcmp(arguments[index], "llvm") == 0;
        gives_the_references_bytes("nvfp4", arguments[index]);
        gives_the_references_bytes("recipe r { format: e5m2, rounding: stochastic }", arguments[index]);
    }
    refuses_bad_recipes("./unread.recipe");
    refuses_bad_choices(has_llvm);
    refuses_a_recipe_past_the_limits();
    sizes_follow_the_arguments();
    a_refused_run_writes_nothing();
    checks_extras_and_groups();
    stores_fields();
    each_thread_has_its_own_error();
    narrowcast_recipe_free(NULL);
    narrowcast_kernel_free(NULL);
    return 0;
}
