# The same firmware as the Makefile's:  cmake -B build && cmake --build build --target run
cmake_minimum_required(VERSION 3.18)

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mthumb -mfloat-abi=hard -O2")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)

include(emx_cgen.cmake)
emx_cgen_model(shapes ../shapes.onnx --target cortex-m4 --input-dim batch=1 --max-ram 28K)
target_compile_definitions(shapes PUBLIC SHAPES_NO_STATIC_WORKSPACE)

add_executable(firmware.elf main.c board.c)
target_link_libraries(firmware.elf shapes)
target_link_options(firmware.elf PRIVATE --specs=nano.specs -nostartfiles "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld")

add_custom_target(run
    COMMAND qemu-system-arm -M mps2-an386 -display none -monitor none -serial stdio -semihosting
        -kernel $<TARGET_FILE:firmware.elf>)
