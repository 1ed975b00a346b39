# A user's project. Give it RUNNEL_SOURCE_DIR to build Runnel too, or let it find an installation.
cmake_minimum_required(VERSION 3.21)
project(consumer CXX)

if(RUNNEL_SOURCE_DIR)
  add_subdirectory(${RUNNEL_SOURCE_DIR} runnel)
else()
  find_package(runnel REQUIRED)
endif()

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE runnel::runnel)
