# Defines the targets that runnel::io links, for the build and for the installed package, and lists
# the packages that are missing in `runnel_io_missing`.
set(runnel_io_missing "")

# Releases of Protobuf that need Abseil link only through their own package, and older ones may be
# found only by CMake's module.
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf QUIET CONFIG)
endif()
if(NOT TARGET protobuf::libprotobuf)
  find_package(Protobuf QUIET MODULE)
endif()
if(NOT TARGET protobuf::libprotobuf)
  list(APPEND runnel_io_missing Protobuf)
endif()

find_package(Snappy QUIET)
if(NOT TARGET Snappy::snappy)
  list(APPEND runnel_io_missing Snappy)
endif()

# Defines runnel_found::`library`, if both it and its header are here.
function(runnel_find_library package library header)
  find_library(RUNNEL_${library}_LIBRARY ${library})
  find_path(RUNNEL_${library}_INCLUDE_DIR ${header})
  if(NOT RUNNEL_${library}_LIBRARY OR NOT RUNNEL_${library}_INCLUDE_DIR)
    set(runnel_io_missing ${runnel_io_missing} ${package} PARENT_SCOPE)
  elseif(NOT TARGET runnel_found::${library})
    add_library(runnel_found::${library} UNKNOWN IMPORTED)
    set_target_properties(runnel_found::${library} PROPERTIES
      IMPORTED_LOCATION ${RUNNEL_${library}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${RUNNEL_${library}_INCLUDE_DIR})
  endif()
endfunction()

runnel_find_library(ISA-L isal isa-l/crc.h)
runnel_find_library(utf8proc utf8proc utf8proc.h)
runnel_find_library(ICU icui18n unicode/ucsdet.h)
runnel_find_library(ICU icuuc unicode/ucnv.h)
list(REMOVE_DUPLICATES runnel_io_missing)

# Without these, the ops that need them are unsupported. An installation needs those that it was
# built with, which its `runnel_io_extras` lists.
set(runnel_io_needs ${runnel_io_missing})
runnel_find_library(RE2 re2 re2/re2.h)
runnel_find_library(Hashes farmhash farmhash.h)
runnel_find_library(Hashes highwayhash highwayhash/sip_hash.h)
set(runnel_io_lacks ${runnel_io_missing})
set(runnel_io_missing ${runnel_io_needs})
foreach(extra IN LISTS runnel_io_extras)
  if(extra IN_LIST runnel_io_lacks)
    list(APPEND runnel_io_missing ${extra})
  endif()
endforeach()
