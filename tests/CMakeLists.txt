pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each file of unit/ is one program.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_include_directories(${name} PRIVATE .)
    target_link_libraries(${name} strata_core PkgConfig::CMOCKA)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "STRATA_TEST_SHARED=${PROJECT_SOURCE_DIR}/../shared")
endforeach()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.c)
add_executable(kernel_check ${kernel_sources})
target_link_libraries(kernel_check strata_core)
add_test(NAME kernel_check COMMAND kernel_check)
