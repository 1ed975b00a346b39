# A user's project, which ./check builds. It fetches Runnel from the git repository at URL if that is
# given, and otherwise finds an installation. Each of COMPONENTS has a program of its own.
cmake_minimum_required(VERSION 3.21)
project(consumer CXX)

if(URL)
  include(FetchContent)
  FetchContent_Declare(runnel GIT_REPOSITORY ${URL} GIT_TAG ${TAG})
  FetchContent_MakeAvailable(runnel)
else()
  find_package(runnel 0.1 REQUIRED COMPONENTS ${COMPONENTS})
endif()

foreach(name runnel ${COMPONENTS})
  add_executable(use_${name} use_${name}.cc)
  target_link_libraries(use_${name} PRIVATE runnel::${name})
endforeach()
