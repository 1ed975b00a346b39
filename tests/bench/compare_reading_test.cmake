# Run with `cmake -DCOMPARE=PROGRAM -P`: the comparison's table, plot and refusals.

function(expect status pattern)
  execute_process(COMMAND ${COMPARE} --seconds 0 --batch 2 --width 4 ${ARGN}
                  RESULT_VARIABLE result OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT result EQUAL status OR NOT text MATCHES "${pattern}")
    message(SEND_ERROR "With ${ARGN}, expected ${status} and ${pattern}, but got ${result}:\n${text}")
  endif()
endfunction()

file(REMOVE plot.svg)
expect(0 " 3  gather_sparse[^\n]*no\n +3  gather_dense[^\n]*yes\n +3  tensor_array[^\n]*no\n.* 20  slice"
       --steps 20,3 --svg plot.svg)
file(READ plot.svg svg)
if(NOT svg MATCHES "^<svg.*Peak memory.*which warns.*</svg>\n$" OR svg MATCHES "nan|inf")
  message(SEND_ERROR "The plot is wrong:\n${svg}")
endif()

expect(0 "shape \\(5, 2, 4\\).* 9  gather_dense[^\n]*no\n" --steps 9 --rows 5 --forward)
expect(1 "--steps: expected a whole number from 1 to 2147483647, but got \"0\"" --steps 4,0)
expect(1 "--rows: 1 required" --rows)
expect(1 "not expected.*--size" --size 3)
expect(1 "Cannot write 'missing/plot.svg'" --steps 1 --svg missing/plot.svg)
