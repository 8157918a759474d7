# For a project that compiles its models as it builds, and so needs emx-cgen:
#
#   include(emx_cgen.cmake)
#   emx_cgen_model(NAME MODEL [flags of `emx-cgen compile`...])
#
# Makes the library NAME, with NAME.h on its include path. Its C is written anew whenever the model or the flags change.
find_program(EMX_CGEN emx-cgen REQUIRED)

function(emx_cgen_model name model)
    get_filename_component(model "${model}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}-generated")
    set(sources "${folder}/${name}.c")
    if("--emit-data-file" IN_LIST ARGN)
        list(APPEND sources "${folder}/${name}_data.c")
    endif()
    if("--emit-board-runner" IN_LIST ARGN)
        list(APPEND sources "${folder}/${name}_board.c")
    endif()
    set(embedding --large-weight-threshold 0)
    if("--updatable" IN_LIST ARGN)
        set(embedding "")
    endif()
    add_custom_command(
        OUTPUT ${sources} "${folder}/${name}.h"
        COMMAND "${EMX_CGEN}" compile "${model}" "${folder}/${name}.c" ${embedding} ${ARGN}
        DEPENDS "${model}"
        COMMENT "Compiling ${model} to C"
        VERBATIM)
    add_library(${name} STATIC ${sources})
    target_include_directories(${name} PUBLIC "${folder}")
    if(NOT MSVC)
        target_link_libraries(${name} PUBLIC m)
    endif()
endfunction()
