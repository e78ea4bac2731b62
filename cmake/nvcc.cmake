# Works out how STRATA_NVCC compiles kernels for STRATA_CUDA_ARCHS, and tries that on a real kernel.
# It sets cuda_architectures, cuda_ptx_architecture, cuda_toolkit_major and cuda_flags, or stops with the cause.
# scripts/nvcc.sh runs it by itself, with `cmake -P`, to choose among compilers.
cmake_minimum_required(VERSION 3.22)

get_filename_component(cuda_source_root ${CMAKE_CURRENT_LIST_DIR}/../src ABSOLUTE)

function(strata_refuse_nvcc cause)
    if(CMAKE_SCRIPT_MODE_FILE)
        message(FATAL_ERROR "${STRATA_NVCC} ${cause}.")
    endif()
    message(FATAL_ERROR "${STRATA_NVCC} ${cause}. Run scripts/build, which finds or installs a compiler that fits, or "
                        "name another with -DSTRATA_NVCC=PATH. To build for the CPU alone, set -DSTRATA_CUDA_ARCHS=off.")
endfunction()

# Sets nvcc_output. A failure is shown in the compiler's own words.
function(strata_run_nvcc failure)
    execute_process(COMMAND ${STRATA_NVCC} ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(NOT status EQUAL 0)
        message(NOTICE "${output}")
        strata_refuse_nvcc("${failure}")
    endif()
    set(nvcc_output "${output}" PARENT_SCOPE)
endfunction()

function(strata_read_toolkit_major)
    strata_run_nvcc("does not run" --version)
    if(NOT nvcc_output MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
        strata_refuse_nvcc("is not of CUDA 12 or later")
    endif()
    set(cuda_toolkit_major ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

# `all` takes those that the compiler knows, since later cards can run the PTX. One that is named must be known.
function(strata_list_architectures)
    strata_run_nvcc("does not list its architectures" --list-gpu-code)
    set(wanted ${STRATA_CUDA_ARCHS})
    if(wanted STREQUAL all)
        set(wanted 75 80 90 120) # sm_80's code also runs on sm_86 and sm_89
    endif()
    foreach(architecture ${wanted})
        if(architecture LESS 75)
            message(FATAL_ERROR "STRATA_CUDA_ARCHS names sm_${architecture}, and Strata needs sm_75 (RTX 20) or later.")
        elseif(nvcc_output MATCHES "sm_${architecture}\n")
            list(APPEND known ${architecture})
        elseif(NOT STRATA_CUDA_ARCHS STREQUAL all)
            strata_refuse_nvcc("does not know sm_${architecture}")
        endif()
    endforeach()
    list(SORT known COMPARE NATURAL)
    set(cuda_architectures ${known} PARENT_SCOPE)
endfunction()

strata_read_toolkit_major()
strata_list_architectures()

set(cuda_flags -std=c++17 --fmad=false -I${cuda_source_root})

# Only the default mode of compression is read by every driver of the compiler's major version.
list(APPEND cuda_flags -Xfatbin=-compress-all)

# Kernels have no host code, so g++ only preprocesses them and its version does not reach the result. nvcc still reads
# the system's headers, which must not show it glibc's own rsqrt and cospi, or the built-in traits of a later g++.
list(APPEND cuda_flags -allow-unsupported-compiler -Xcompiler=-U_GNU_SOURCE -D_GLIBCXX_DO_NOT_USE_BUILTIN_TRAITS)

# The kernels differ only at sm_80 and at sm_90, so three passes of the front end serve every card.
foreach(architecture ${cuda_architectures})
    foreach(generation 75 80 90)
        if(architecture GREATER_EQUAL generation)
            set(cuda_ptx_architecture ${generation})
        endif()
    endforeach()
    list(APPEND cuda_flags -gencode=arch=compute_${cuda_ptx_architecture},code=sm_${architecture})
endforeach()
list(APPEND cuda_flags -gencode=arch=compute_${cuda_ptx_architecture},code=compute_${cuda_ptx_architecture})
if(STRATA_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings)
endif()

set(trial ${CMAKE_CURRENT_BINARY_DIR}/trial.fatbin)
strata_run_nvcc("cannot compile the GPU kernels" ${cuda_flags} --fatbin -o ${trial}
                ${cuda_source_root}/device/cuda/kernels/block_maxima.cu)
file(REMOVE ${trial})
