cmake_minimum_required(VERSION 3.22)
project(strata VERSION 0.1.0 LANGUAGES C)

option(STRATA_TESTS "Build the tests and the emulated CUDA driver" OFF)
option(STRATA_FUZZ "Build the fuzzers, with clang; see scripts/fuzz" OFF)
option(STRATA_WERROR "Treat warnings as errors" OFF)
set(STRATA_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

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
if(STRATA_WERROR)
    add_compile_options(-Werror)
endif()
if(STRATA_SANITIZE)
    add_compile_options(-fsanitize=${STRATA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${STRATA_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# CMake spells -isystem one way when it asks pkg-config and another when it reads its cache, so a second configuration
# would rebuild everything. This has the first one read the cache too.
function(cache_libraries name)
    pkg_check_modules(${name} REQUIRED ${ARGN})
endfunction()
function(require_libraries name)
    cache_libraries(${name} ${ARGN})
    pkg_check_modules(${name} REQUIRED IMPORTED_TARGET ${ARGN})
endfunction()

require_libraries(LIBRARIES hwloc jansson libpcre2-8 libutf8proc libxxhash libzmq nettle)
require_libraries(NETWORK libcurl libmicrohttpd)
require_libraries(LINE_EDITOR libedit)

# Collects the C files under the given folders of src/. A file's ending names the instruction set that it may use.
function(strata_sources result)
    list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c")
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
    set(avx2 -O3 -mavx2 -mfma -mf16c -mbmi2)
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi -mavx512vbmi2
               -mavx512bitalg -mgfni -mprefer-vector-width=512)
    foreach(source ${sources})
        if(source MATCHES "_(avx2|avx512)\\.c$")
            set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS "${${CMAKE_MATCH_1}}")
        endif()
    endforeach()
    set(${result} ${sources} PARENT_SCOPE)
endfunction()

strata_sources(core_sources base format device experts model stage link engine chat)
add_library(strata_core STATIC ${core_sources})
target_include_directories(strata_core PUBLIC src include)
target_link_libraries(strata_core PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})

include(cmake/cuda.cmake)
strata_embed_kernels(strata_core ${cuda_sources})

strata_sources(front_sources hub server)
add_library(strata_front STATIC ${front_sources})
target_link_libraries(strata_front PUBLIC strata_core PkgConfig::NETWORK)
include(cmake/web.cmake)
strata_embed_page(strata_front)

strata_sources(cli_sources cli)
add_executable(strata ${cli_sources})
target_link_libraries(strata strata_front PkgConfig::LINE_EDITOR)

# The program loads it only for --mpi, and so starts on a machine without MPI.
file(RELATIVE_PATH plugin_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/strata)
set_property(SOURCE src/link/cluster.c PROPERTY COMPILE_DEFINITIONS STRATA_PLUGIN_FOLDER="${plugin_folder}")
pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
    add_library(strata-mpi MODULE src/mpi/plugin.c src/base/clock.c)
    set_target_properties(strata-mpi PROPERTIES PREFIX "")
    target_include_directories(strata-mpi PRIVATE src)
    target_link_libraries(strata-mpi PkgConfig::OPEN_MPI Threads::Threads m)
    add_dependencies(strata strata-mpi)
endif()

# The soname stays at 0: include/strata.h only ever gains functions.
strata_sources(library_sources library)
add_library(libstrata SHARED ${library_sources})
set_target_properties(libstrata PROPERTIES OUTPUT_NAME strata VERSION ${PROJECT_VERSION} SOVERSION 0)
target_include_directories(libstrata PUBLIC include)
target_link_libraries(libstrata PRIVATE strata_core)
target_link_options(libstrata PRIVATE LINKER:--exclude-libs,ALL)

foreach(example complete together)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} libstrata)
endforeach()

# A build with sanitizers is for tests alone, and on some kernels cannot run to print its man page.
if(NOT STRATA_SANITIZE)
    include(cmake/install.cmake)
endif()

if(STRATA_TESTS)
    enable_language(CXX)
    set(CMAKE_CXX_FLAGS_RELEASE ${CMAKE_C_FLAGS_RELEASE})
    enable_testing()
    add_subdirectory(tests)
endif()
if(STRATA_TESTS OR STRATA_FUZZ)
    add_subdirectory(tests/fuzz)
endif()
