# What `cmake --install` adds so that find_package(runnel) works. Each layer installs its headers.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/runnel)

install(TARGETS runnel EXPORT runnel-targets)
install(FILES runnel.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/runnel)
install(EXPORT runnel-targets NAMESPACE runnel:: DESTINATION ${package_dir})
if(TARGET runnel_io)
  install(TARGETS runnel_io EXPORT runnel-io-targets)
  install(EXPORT runnel-io-targets NAMESPACE runnel:: DESTINATION ${package_dir})
endif()
if(TARGET runnel_command)
  install(TARGETS runnel_command)
endif()
write_basic_package_version_file(runnel-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/runnel-config.cmake ${PROJECT_BINARY_DIR}/runnel-config-version.cmake
        DESTINATION ${package_dir})
