# cmake -S . -B build && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(quantize C)

find_program(NARROWCAST narrowcast REQUIRED)
find_package(OpenMP)
set(KERNEL_TARGET host CACHE STRING "`host`, or the triple of the machine that will run the program")

set(recipe ${CMAKE_CURRENT_SOURCE_DIR}/weights.recipe)
add_custom_command(
    OUTPUT weights.o weights.h weights.json
    COMMAND ${NARROWCAST} compile --recipe ${recipe} --input f32 --target ${KERNEL_TARGET} --name weights -o .
    DEPENDS ${recipe} ${NARROWCAST}
    VERBATIM)

add_executable(quantize quantize.c weights.o weights.h)
target_include_directories(quantize PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_features(quantize PRIVATE c_std_99)
if(OpenMP_C_FOUND)
    target_link_libraries(quantize PRIVATE OpenMP::OpenMP_C)
endif()
