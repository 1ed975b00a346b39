# Programs written against release 0.1.0 (commit 1409cf3), which between them include each of its
# installed headers. If one stops compiling or passing, the library has broken its users: fix the
# library. The programs never change, and a later release adds its own.
set(programs core ops training)
foreach(component io mpi)
  if(TARGET runnel_${component})
    list(APPEND programs ${component})
  endif()
endforeach()

foreach(program IN LISTS programs)
  set(name compatibility_${program})
  add_executable(${name} ${program}.cc)
  target_link_libraries(${name} PRIVATE runnel::runnel $<TARGET_NAME_IF_EXISTS:runnel_${program}>)
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

add_test(NAME compatibility_unedited COMMAND sha256sum --check --quiet --strict SHA256SUMS
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
