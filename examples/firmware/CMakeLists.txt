# The Makefile writes the library into the build folder with `emx-cgen package --for cmake`, and then runs this.
cmake_minimum_required(VERSION 3.18)

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS_INIT "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mthumb -mfloat-abi=hard -O2 -Wall -Wextra")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)
add_executable(firmware.elf main.c board.c)
target_link_options(firmware.elf PRIVATE --specs=nano.specs -nostartfiles "-T${CMAKE_CURRENT_SOURCE_DIR}/board.ld")

add_subdirectory("${CMAKE_BINARY_DIR}/shapes" shapes-build)
target_link_libraries(firmware.elf PRIVATE shapes)

# The firmware has one block of memory for the model, reads no files, and gives the model its watchdog.
target_compile_definitions(shapes PUBLIC SHAPES_NO_STATIC_WORKSPACE SHAPES_NO_STATIC_SELFTEST SHAPES_NO_LOAD)
target_compile_definitions(shapes PRIVATE EMX_WATCHDOG=board_feed_watchdog)
target_compile_options(shapes PRIVATE -include "${CMAKE_CURRENT_SOURCE_DIR}/board.h")
