# The server's tests, which need a Python that has grpcio and protobuf. Debian's packages of those
# serve /usr/bin/python3, which may not be the first on the PATH.
unset(grpc_python)
foreach(python ${Python3_EXECUTABLE} /usr/bin/python3)
  if(NOT grpc_python)
    execute_process(
      COMMAND ${python} -c "import grpc, google.protobuf, unittest; unittest.TestCase.enterContext"
      RESULT_VARIABLE status ERROR_QUIET)
    if(status EQUAL 0)
      set(grpc_python ${python})
    endif()
  endif()
endforeach()
if(NOT grpc_python)
  message(STATUS "Runnel: leaving out the server's tests, for want of Python 3.11 with grpcio and protobuf")
  return()
endif()

set(parts batching limits models operation requests)
if(TARGET pronounce)
  list(APPEND parts examples)
endif()
foreach(part IN LISTS parts)
  add_test(NAME tools_serve_${part}_test
           COMMAND ${grpc_python} -B ${CMAKE_CURRENT_LIST_DIR}/serve_${part}_test.py)
  set_tests_properties(tools_serve_${part}_test PROPERTIES
    ENVIRONMENT "RUNNEL_BUILD=${PROJECT_BINARY_DIR};PROTOC=$<TARGET_FILE:protobuf::protoc>")
endforeach()
