// Uses the JIT and an ahead-of-time kernel of NVFP4 on the same arguments. scripts/consumers builds and runs it.

#ifdef KERNEL_FIRST
#include "nvfp4.h"
#endif
#include <narrowcast.h>
#include "nvfp4.h"

#include <assert.h>
#include <string.h>

int main(void) {
    narrowcast_recipe *recipe;
    narrowcast_kernel *kernel;
    assert(narrowcast_recipe_parse("nvfp4", &recipe) == NARROWCAST_OK);
    assert(narrowcast_kernel_compile(recipe, NARROWCAST_OP_QUANTIZE, NARROWCAST_TYPE_F32, NULL, &kernel) == 0);

    float values[3 * 20];
    for (int index = 0; index < 3 * 20; index++) {
        values[index] = (float)(index * index % 37 - 18);
    }
    for (size_t rows = 0; rows <= 3; rows++) {
        narrowcast_args args = {.size = sizeof args, .rows = rows, .columns = 17, .input = values, .input_stride = 20};
        for (int buffer = -1; buffer < NARROWCAST_WORKSPACE; buffer++) {
            assert(narrowcast_kernel_bytes(kernel, &args, buffer) == nvfp4_bytes(&args, buffer));
        }
        char blocks[2][40];
        memset(blocks, 1, sizeof blocks);
        for (int jit = 0; jit < 2; jit++) {
            args.global_scale = blocks[jit];
            args.scales = blocks[jit] + 4;
            args.codes = blocks[jit] + 10;
            assert((jit ? narrowcast_kernel_run(kernel, &args, 1) : nvfp4_quantize(&args)) == NARROWCAST_OK);
        }
        assert(memcmp(blocks[0], blocks[1], sizeof blocks[0]) == 0);
    }
    narrowcast_kernel_free(kernel);
    narrowcast_recipe_free(recipe);
}
