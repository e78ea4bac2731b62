# It runs while a sanitizer is still starting, and so is built without one.
add_library(injector MODULE injector.c)
target_include_directories(injector PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(injector PRIVATE -fno-sanitize=all)
target_link_options(injector PRIVATE -fno-sanitize=all)
