# Instruments the libraries and the command's code, so that libFuzzer sees what an input reaches.

if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "RUNNEL_BUILD_FUZZERS needs Clang: configure a new folder with CXX=clang++.")
endif()

set(instrumented runnel)
get_directory_property(folders SUBDIRECTORIES)
while(folders)
  list(POP_FRONT folders folder)
  get_directory_property(inner DIRECTORY ${folder} SUBDIRECTORIES)
  list(APPEND folders ${inner})
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(APPEND instrumented ${targets})
endwhile()
set_property(TARGET ${instrumented} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

# Tracing the comparisons of inner loops would slow them several times, and teach a fuzzer nothing.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS kernels/*.cc)
set_property(SOURCE ${kernels} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
