# A test, run with `cmake -P`: the OBJECTS that were compiled for LEVEL hold no code that the rest of
# a program could run unasked. That is a static initialiser, or a copy of a shared inline function.
execute_process(COMMAND ${NM} --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES "kernels_at")
  message(FATAL_ERROR "These are not the objects of kernels/simd/: ${OBJECTS}")
endif()
string(REGEX MATCHALL "( W | t _GLOBAL__sub_I)[^\n]*" shared "${symbols}")
# A name in the level's namespace, or in its Eigen's, is the level's own.
list(FILTER shared EXCLUDE REGEX "${LEVEL}|__clang_call_terminate")
if(shared)
  list(JOIN shared "\n" shared)
  message(FATAL_ERROR "These could run ${LEVEL} instructions on any CPU:\n${shared}")
endif()
