# The Debian package that `cpack` makes. scripts/package configures the build that it is meant for.

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES /[.]git/ /[.]cache/ ^${PROJECT_SOURCE_DIR}/build[^/]*/)
if(NOT CPACK_PACKAGE_CONTACT)
  set(CPACK_PACKAGE_CONTACT "The Runnel project")
endif()

set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The C++20 libraries, their headers and the runnel command.")
if(RUNNEL_ARCH)
  string(APPEND CPACK_DEBIAN_PACKAGE_DESCRIPTION
         "\nIt is built with -march=${RUNNEL_ARCH}, and says so on an older CPU.")
endif()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps finds what running needs. These are what building a program needs.
set(depends libabsl-dev)
if(TARGET runnel_io AND NOT BUILD_SHARED_LIBS)
  list(APPEND depends libprotobuf-dev libsnappy-dev libisal-dev libutf8proc-dev libicu-dev
       libre2-dev libfarmhash-dev libhighwayhash-dev)
endif()
if(TARGET runnel_mpi AND NOT BUILD_SHARED_LIBS)
  list(APPEND depends libopenmpi-dev)
endif()
list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
if(TARGET runnel_mpi)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
endif()

include(CPack)
