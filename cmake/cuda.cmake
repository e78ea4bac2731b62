# Compiles CUDA kernels to fatbins and embeds them. Nothing links against CUDA, so CMake's own support is not used.

set(STRATA_CUDA_ARCHS all CACHE STRING "GPU architectures to compile for, as in 86;120, or all, or off")
find_program(STRATA_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)

set(cuda_architectures "")
set(cuda_ptx_architecture 0)
set(cuda_toolkit_major 0)
if(STRATA_CUDA_ARCHS AND STRATA_NVCC)
    include(${CMAKE_CURRENT_LIST_DIR}/nvcc.cmake)
elseif(STRATA_CUDA_ARCHS)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
    if(cards MATCHES "^[0-9]" OR NOT STRATA_CUDA_ARCHS STREQUAL all)
        message(FATAL_ERROR "The GPU kernels need nvcc, and none was found. Run scripts/build, which installs one, or "
                            "name one with -DSTRATA_NVCC=PATH. To build for the CPU alone, set -DSTRATA_CUDA_ARCHS=off.")
    endif()
endif()
if(cuda_architectures)
    list(JOIN cuda_architectures ", sm_" names)
    message(STATUS "GPU kernels for sm_${names}, by ${STRATA_NVCC}")
else()
    message(STATUS "No GPU kernels: this build runs on the CPU only")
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
            # nvcc does not escape spaces in the target of its list of headers, so that name is relative.
            add_custom_command(
                OUTPUT ${fatbin}
                COMMAND ${STRATA_NVCC} ${cuda_flags} --fatbin -MD -MT kernels/${target}/${name}.fatbin -MF ${fatbin}.d
                        -o ${fatbin} ${source}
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
