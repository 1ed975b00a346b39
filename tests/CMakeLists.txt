add_library(runnel_testing STATIC testing.cc)
target_include_directories(runnel_testing PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(runnel_testing PUBLIC runnel::runnel GTest::gmock GTest::gtest_main)
# The tests' own code gains nothing from the optimiser, and compiles in half the time without it.
target_compile_options(runnel_testing PUBLIC -O0)

# Each LAYER/NAME_test.cc is a program of its own, called LAYER_NAME_test.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cc)
foreach(source IN LISTS sources)
  string(REGEX REPLACE "(.*)/(.*)\\.cc" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE runnel_testing)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endforeach()
