cmake_minimum_required(VERSION 3.22)
project(strata VERSION 0.1.0 LANGUAGES C)

option(STRATA_TESTS "Build the tests and the emulated CUDA driver" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The one arithmetic needs every rounding to be the one that is written.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wextra -Wshadow -Wvla)
add_compile_definitions(_GNU_SOURCE STRATA_VERSION="${PROJECT_VERSION}")

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET hwloc jansson libpcre2-8 libutf8proc)
pkg_check_modules(NETWORK REQUIRED IMPORTED_TARGET libcurl libmicrohttpd)

# Collects the C files under the given folders of src/. A file's ending names the instruction set that it may use.
function(strata_sources result)
    list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
    set(avx2 -O3 -mavx2 -mfma -mf16c -mbmi2)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mprefer-vector-width=512)
    foreach(source ${sources})
        if(source MATCHES "_(avx2|avx512)\\.c$")
            set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${${CMAKE_MATCH_1}}")
        endif()
    endforeach()
    set(${result} ${sources} PARENT_SCOPE)
endfunction()

strata_sources(core_sources base format device experts model stage engine chat)
add_library(strata_core STATIC ${core_sources})
target_include_directories(strata_core PUBLIC src include)
target_link_libraries(strata_core PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})

strata_sources(front_sources hub server)
if(front_sources)
    add_library(strata_front STATIC ${front_sources})
    target_link_libraries(strata_front PUBLIC strata_core PkgConfig::NETWORK)
endif()

strata_sources(cli_sources cli)
add_executable(strata ${cli_sources})
target_link_libraries(strata strata_core $<TARGET_NAME_IF_EXISTS:strata_front>)

if(STRATA_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
