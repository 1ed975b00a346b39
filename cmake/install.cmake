# What `cmake --install` copies, besides the headers that each layer lists.

include(CMakePackageConfigHelpers)
include(cmake/pkg_config.cmake)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/runnel)

# Lets a target that is installed in `folder` find Runnel's shared libraries wherever the prefix
# moves, and other libraries where they were when it was linked.
function(runnel_set_rpath target folder)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(BUILD_SHARED_LIBS)
    file(RELATIVE_PATH way ${folder} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${way}")
  endif()
endfunction()

set(installed_targets)
foreach(target runnel runnel_io runnel_mpi)
  if(NOT TARGET ${target})
    continue()
  endif()
  string(REPLACE _ - name ${target})
  string(REPLACE runnel_ "" component ${target})
  list(APPEND installed_targets runnel::${component})
  # Before 1.0, each minor release may change the interface.
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  runnel_set_rpath(${target} ${CMAKE_INSTALL_FULL_LIBDIR})
  install(TARGETS ${target} EXPORT ${name}-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name}-targets NAMESPACE runnel:: DESTINATION ${package_dir})
  runnel_install_pkg_config(${target} ${name})
endforeach()
install(FILES runnel.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/runnel)

foreach(target runnel_command runnel_serve)
  if(TARGET ${target})
    runnel_set_rpath(${target} ${CMAKE_INSTALL_FULL_BINDIR})
    install(TARGETS ${target})
  endif()
endforeach()

list(JOIN installed_targets ", " installed_targets)
configure_file(cmake/runnel-config.cmake.in package/runnel-config.cmake @ONLY)
write_basic_package_version_file(package/runnel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/runnel-config.cmake
              ${PROJECT_BINARY_DIR}/package/runnel-config-version.cmake
              cmake/find_io_packages.cmake
        DESTINATION ${package_dir})
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
