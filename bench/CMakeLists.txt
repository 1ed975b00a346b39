# Each NAME_bench.cc is a program of its own.
file(GLOB sources CONFIGURE_DEPENDS *_bench.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE runnel::runnel benchmark::benchmark_main)
endforeach()
