# Run with `cmake -DPAGES=a.md;b.md -DOUTPUT=snippets.cc -P`: makes one program of the pages' C++.
#
# A page's ```cpp blocks become the statements of one function. Each block opens a scope inside the
# last one, so it sees earlier names and may declare them again. The exceptions are:
#   a block that defines `int main()`, which is a program of its own;
#   a block after the line <!-- file scope -->, which goes before the function;
#   a block after the line <!-- compile only -->, from which on the page does not run.
# With -DWITHOUT_IO=ON, a page ends at the first block that includes from runnel/io/.
cmake_minimum_required(VERSION 3.21)

set(includes "#include <cmath>\n#include <iostream>\n#include \"runnel/runnel.h\"\n")
set(definitions "")
set(calls "")

# Moves the text before the first `mark` in `rest` to `result`, and drops the mark.
function(take_until mark result)
  string(FIND "${rest}" "${mark}" position)
  if(position EQUAL -1)
    message(FATAL_ERROR "${page}:${line}: this block of C++ is never closed")
  endif()
  string(SUBSTRING "${rest}" 0 ${position} taken)
  string(LENGTH "${taken}${mark}" length)
  string(SUBSTRING "${rest}" ${length} -1 rest)
  string(REGEX REPLACE "[^\n]" "" newlines "${taken}${mark}")
  string(LENGTH "${newlines}" count)
  math(EXPR line "${line} + ${count}")
  set(${result} "${taken}" PARENT_SCOPE)
  set(rest "${rest}" PARENT_SCOPE)
  set(line ${line} PARENT_SCOPE)
endfunction()

set(number 0)
foreach(page IN LISTS PAGES)
  file(READ ${page} rest)
  string(REPLACE "```c++\n" "```cpp\n" rest "${rest}")
  math(EXPR number "${number} + 1")
  set(line 1)
  set(runs true)
  set(outside "")
  set(inside "")
  set(closers "")
  while(rest MATCHES "```cpp\n")
    take_until("```cpp\n" prose)
    set(first_line ${line})
    take_until("```" code)
    if(WITHOUT_IO AND code MATCHES "runnel/io/")
      break()
    endif()
    string(REGEX MATCHALL "#include [^\n]*\n" found "${code}")
    string(APPEND includes ${found})
    string(REGEX REPLACE "#include [^\n]*" "" code "${code}")
    set(code "#line ${first_line} \"${page}\"\n${code}")

    if(prose MATCHES "<!-- compile only -->[ \n]*$")
      set(runs false)
    endif()
    if(code MATCHES "\nint main\\(\\)")
      # Only the real main may end without a return.
      string(REGEX REPLACE "}[ \n]*$" "return 0; }\n" code "${code}")
      string(APPEND outside "namespace line_${first_line} {\n${code}}\n")
      string(APPEND inside "if (${runs} && line_${first_line}::main() != 0) return 1;\n")
    elseif(prose MATCHES "<!-- file scope -->[ \n]*$")
      string(APPEND outside "${code}")
    else()
      string(APPEND inside "if (${runs}) {\n${code}")
      string(APPEND closers "}")
    endif()
  endwhile()
  string(APPEND definitions
    "namespace page_${number} {\n${outside}int run_page() {\n${inside}${closers}\nreturn 0;\n}\n}\n")
  string(APPEND calls "  failures += fails(\"${page}\", page_${number}::run_page);\n")
endforeach()

file(WRITE ${OUTPUT} "${includes}
namespace rn = runnel;

bool fails(const char* page, int (*run_page)()) {
  std::cout << \"== \" << page << std::endl;
  try {
    if (run_page() == 0) return false;
  } catch (const std::exception& error) {
    std::cout << error.what() << '\\n';
  }
  std::cout << \"FAILED: \" << page << std::endl;
  return true;
}

${definitions}
int main() {
  int failures = 0;
${calls}  return failures == 0 ? 0 : 1;
}
")
