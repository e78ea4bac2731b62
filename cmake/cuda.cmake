# Compiles CUDA kernels to fatbins and embeds them. Nothing links against CUDA, so CMake's own support is not used.

set(STRATA_CUDA_ARCHS all CACHE STRING "GPU architectures to compile for, as in 86;120, or all, or off")
find_program(STRATA_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)

# Sets cuda_architectures to those asked for that nvcc knows, and cuda_toolkit_major.
function(strata_probe_nvcc)
    set(cuda_architectures "" PARENT_SCOPE)
    set(cuda_toolkit_major 0 PARENT_SCOPE)
    if(NOT STRATA_CUDA_ARCHS OR NOT STRATA_NVCC)
        return()
    endif()
    execute_process(COMMAND ${STRATA_NVCC} --version OUTPUT_VARIABLE version ERROR_QUIET)
    execute_process(COMMAND ${STRATA_NVCC} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
    string(REGEX MATCH "release ([0-9]+)\\.[0-9]+" release "${version}")
    if(NOT release OR CMAKE_MATCH_1 LESS 12)
        message(STATUS "${STRATA_NVCC} is not of CUDA 12 or later")
        return()
    endif()
    set(cuda_toolkit_major ${CMAKE_MATCH_1} PARENT_SCOPE)
    if(STRATA_CUDA_ARCHS STREQUAL all)
        set(STRATA_CUDA_ARCHS 75 80 90 120) # sm_80's code also runs on sm_86 and sm_89
    endif()
    foreach(architecture ${STRATA_CUDA_ARCHS})
        if(known MATCHES "sm_${architecture}\n")
            list(APPEND usable ${architecture})
        else()
            message(STATUS "nvcc ${release} does not know sm_${architecture}")
        endif()
    endforeach()
    list(SORT usable COMPARE NATURAL)
    set(cuda_architectures ${usable} PARENT_SCOPE)
endfunction()

strata_probe_nvcc()
if(cuda_architectures)
    list(JOIN cuda_architectures ", sm_" names)
    message(STATUS "GPU kernels for sm_${names}, by ${STRATA_NVCC}")
else()
    message(STATUS "No GPU kernels: this build runs on the CPU only")
endif()

# The kernels differ only between sm_75 and the rest, so two passes of the front end serve every card.
set(cuda_flags -std=c++17 --fmad=false -I${PROJECT_SOURCE_DIR}/src -Xfatbin=-compress-all)
set(cuda_ptx_architecture 0)
foreach(architecture ${cuda_architectures})
    set(cuda_ptx_architecture 80)
    if(architecture LESS 80)
        set(cuda_ptx_architecture 75)
    endif()
    list(APPEND cuda_flags -gencode=arch=compute_${cuda_ptx_architecture},code=sm_${architecture})
endforeach()
list(APPEND cuda_flags -gencode=arch=compute_${cuda_ptx_architecture},code=compute_${cuda_ptx_architecture})
if(STRATA_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings)
endif()

# Gives a target the `cuda_images` of device/cuda/images.h, made from the given .cu files.
function(strata_embed_kernels target)
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/kernels/${target})
    set(definitions "")
    set(names "")
    set(fatbins "")
    if(cuda_architectures)
        foreach(source ${ARGN})
            get_filename_component(name ${source} NAME_WE)
            set(fatbin ${folder}/${name}.fatbin)
            add_custom_command(
                OUTPUT ${fatbin}
                COMMAND ${STRATA_NVCC} ${cuda_flags} --fatbin -MD -MF ${fatbin}.d -o ${fatbin} ${source}
                DEPENDS ${source} ${STRATA_NVCC}
                DEPFILE ${fatbin}.d
                COMMENT "Building CUDA kernels ${name}.cu"
                VERBATIM)
            list(APPEND fatbins ${fatbin})
            string(APPEND definitions "EMBED(fatbin_${name}, \"${fatbin}\");\n")
            string(APPEND names "fatbin_${name}, ")
        endforeach()
    endif()
    if(NOT fatbins)
        set(names "\"\", ")
    endif()
    string(JOIN ", " architectures ${cuda_architectures} 0)
    configure_file(${PROJECT_SOURCE_DIR}/cmake/images.c.in ${folder}/images.c @ONLY)
    set_source_files_properties(${folder}/images.c PROPERTIES OBJECT_DEPENDS "${fatbins}")
    target_sources(${target} PRIVATE ${folder}/images.c)
endfunction()

file(GLOB cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/device/cuda/kernels/*.cu)
