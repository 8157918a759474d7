# The library @NAME@, written by emx-cgen. It needs a C compiler and nothing else.
#
#   add_subdirectory(THIS_FOLDER)
#   target_link_libraries(YOUR_TARGET PRIVATE @NAME@)
#
# It is built with the project's own flags, so set the CPU's for all targets, as a toolchain file does.
if(ESP_PLATFORM)
    idf_component_register(SRCS @SOURCES@ INCLUDE_DIRS .)
    return()
endif()

cmake_minimum_required(VERSION 3.13...3.31)
if(NOT CMAKE_C_COMPILER_LOADED)
    project(@NAME@ C)
endif()

add_library(@NAME@ STATIC @SOURCES@)
target_include_directories(@NAME@ PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
if(TARGET zephyr_interface)
    # Zephyr keeps the CPU's flags in this target, and links its C library itself.
    target_link_libraries(@NAME@ PRIVATE zephyr_interface)
    add_dependencies(@NAME@ zephyr_generated_headers)
elseif(NOT MSVC)
    target_link_libraries(@NAME@ PUBLIC @LIBRARIES@)
endif()
