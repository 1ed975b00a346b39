# Defines Protobuf's targets, if it is here. Releases that need Abseil link only through their own
# package, and older ones may be found only by CMake's module.
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf QUIET CONFIG)
endif()
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf QUIET MODULE)
endif()
