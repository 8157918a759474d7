# emx_cgen_model(NAME MODEL [flags of `emx-cgen compile`...])
#
# Makes the library NAME, with NAME.h on its include path. Its C is written anew whenever the model or the flags change.
find_program(EMX_CGEN emx-cgen REQUIRED)

function(emx_cgen_model name model)
    get_filename_component(model "${model}" ABSOLUTE)
    set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}-generated")
    add_custom_command(
        OUTPUT "${folder}/${name}.c" "${folder}/${name}.h"
        COMMAND "${EMX_CGEN}" compile "${model}" "${folder}/${name}.c" --large-weight-threshold 0 ${ARGN}
        DEPENDS "${model}"
        COMMENT "Compiling ${model} to C"
        VERBATIM)
    add_library(${name} STATIC "${folder}/${name}.c")
    target_include_directories(${name} PUBLIC "${folder}")
    target_link_libraries(${name} PUBLIC m)
endfunction()
