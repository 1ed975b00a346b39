add_library(examples_common STATIC flags.cc progress_bar.cc)
target_include_directories(examples_common PUBLIC ${PROJECT_SOURCE_DIR}/examples)
target_compile_features(examples_common PUBLIC cxx_std_20)
target_link_libraries(examples_common PRIVATE CLI11::CLI11)
# It runs once, and compiles faster this way.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
