# Runs the program PRONOUNCE as a user would, on dictionaries that it writes in the current folder.

# Fails unless the program exits with `status`, and its output matches `pattern`.
function(expect status pattern)
  execute_process(COMMAND ${PRONOUNCE} ${ARGN}
                  RESULT_VARIABLE actual OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT actual EQUAL status OR NOT output MATCHES "${pattern}")
    message(SEND_ERROR "pronounce ${ARGN}: expected status ${status} and \"${pattern}\", "
                       "but got ${actual} and:\n${output}")
  endif()
endfunction()

function(expect_refused content pattern)
  file(WRITE bad.dict "${content}")
  expect(1 "${pattern}" --dictionary bad.dict)
endfunction()

# A regular language, in a file with a byte order mark, CRLF, comments and capitals. In it "x" is
# two phonemes, and "c" depends on the letter after it.
string(ASCII 239 187 191 byte_order_mark)
set(text "${byte_order_mark};;; A comment\r\n\r\n# Another\r\n")
set(syllables "ba B AA" "bi B IY" "ca K AA" "ci S IY" "xa K S AA" "MÖ M ER" "ta T AA")
foreach(first IN LISTS syllables)
  foreach(second IN LISTS syllables)
    foreach(third IN LISTS syllables)
      string(REGEX REPLACE "^([^ ]+) (.*)/([^ ]+) (.*)/([^ ]+) (.*)$" "\\1\\3\\5 \t\\2 \\4 \\6"
             line "${first}/${second}/${third}")
      string(APPEND text "${line}\r\n")
    endforeach()
  endforeach()
endforeach()
string(APPEND text "BABABA(2) B AA B AA B IY # A variant\r\nb B B")
file(WRITE tiny.dict "${text}")

expect(0 "344 words, of which 34 are held out.*310 pronunciations, and skipping 1 .*\
word error rate [0-9]\\.[0-9]%.*CIXACA +S IY K S AA K AA\nmÖbita +M ER B IY T AA\n"
       --dictionary tiny.dict --units=16 --epochs 8 --batch-size 8 --learning-rate 0.02 CIXACA mÖbita)
expect(0 "Epoch 1 of 1.*word error rate"
       --dictionary tiny.dict --units 4 --layers 2 --dropout 0.2 --epochs 1)

file(WRITE one.dict "a AH\n")
expect(0 "0 are held out" --dictionary one.dict --units 4 a)

# However a dictionary was saved, the model is that of the clean file, bit for bit.
function(train_on name result)
  file(REMOVE_RECURSE same)
  expect(0 "3 words.*\nice cream .*\ncafé " --dictionary ${name} --units 2 --epochs 1 --save same
         "ice cream" café)
  file(SHA256 same/variables/variables.data-00000-of-00001 hash)
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

function(expect_same content)
  file(WRITE same.dict "${content}")
  if(ARGN)
    execute_process(COMMAND iconv -f UTF-8 -t ${ARGN} -o same.dict same.dict COMMAND_ERROR_IS_FATAL ANY)
  endif()
  train_on(same.dict hash)
  if(NOT hash STREQUAL clean_hash)
    message(SEND_ERROR "This dictionary ${ARGN} was misread:\n${content}")
  endif()
endfunction()

set(clean "al AE L\nice cream\tAY S\ncafé K AE F EY\n")
file(WRITE clean.dict "${clean}")
train_on(clean.dict clean_hash)
string(ASCII 204 129 acute)
expect_same("al AE L\rice cream\tAY S\rcafe${acute} K AE F EY")
expect_same("word,phonemes\nal,AE L\n,\n\"ice cream\",\"AY S\"\ncafé, K AE F EY,\n")
expect_same("al;AE;L;;\nice cream;AY;S;;\ncafé;K;AE;F;EY\n")
foreach(encoding UTF-16 UTF-16BE WINDOWS-1252)
  expect_same("${clean}" ${encoding})
endforeach()

file(REMOVE_RECURSE unbroken resumed)
set(small --dictionary tiny.dict --units 16 --epochs 8 --batch-size 8 --learning-rate 0.02)
expect(0 "Epoch 8 of 8" ${small} --save unbroken)
expect(0 "^CIXACA +S IY K S AA K AA\n$" --load unbroken --dictionary absent.dict CIXACA)
expect(0 "Epoch 3 of 8[^\n]*\nOn the held-out" ${small} --save resumed --stop-after 3)
expect(0 "Resuming after epoch 3.\nEpoch 4 of 8.*Epoch 8 of 8" ${small} --resume resumed)
# The same bits, which takes Adam's state, the rate's schedule and the order of the words.
foreach(folder unbroken resumed)
  file(SHA256 ${folder}/variables/variables.data-00000-of-00001 ${folder}_hash)
endforeach()
if(NOT unbroken_hash STREQUAL resumed_hash)
  message(SEND_ERROR "resumed training ended with other variables than unbroken training")
endif()
expect(1 "other --units" ${small} --resume resumed --units 8)
expect(1 "another number of --layers" ${small} --resume resumed --layers 2)
expect(1 "another dictionary" --dictionary one.dict --resume resumed)
expect(1 "the letter \"ß\"" --load resumed baß)
expect(1 "Cannot open absent" --load absent)
expect(1 "phonemes.\npronounce: Cannot save a model in place of" ${small} --save one.dict)
expect(2 "--load does not train" --load unbroken --save resumed)

expect(0 "--units INT=128 +the width of each LSTM" --help)
expect(2 "not expected: --unit\n" --unit 3)
expect(2 "--epochs: 1 required" --epochs)
expect(2 "--units: expected a whole number from 1 to 4096, but got \"1.5\"" --units 1.5)
expect(2 "--dropout: expected a number from 0 to 0.9, but got \"1\"" --dropout=1)
expect(1 "cannot pronounce \"baß\": .* the letter \"ß\"" --dictionary tiny.dict baß)
expect(1 "Cannot read absent.dict" --dictionary absent.dict)
expect(1 "Cannot read \\." --dictionary .)

string(ASCII 1 control)
expect_refused("a AH\n\nword\n" "bad.dict, line 3: \"word\" has no phonemes")
expect_refused("a AH\n(2) EY\n" "line 2: a word is empty")
expect_refused("a${control} AH\n" "line 1: found a control character")
expect_refused("a,AH\nat,AE T,preposition\n" "line 2: .* has more columns")
expect_refused("a AH\nat AE T\nal,AE L\n" "line 3: \"al,AE\" ends in a phoneme")
expect_refused("a\t0.99\tAH\n" "line 1: found the number 0.99")
expect_refused("AE T,at\nAE L,al\n" "has its phonemes first")
expect_refused("# Nothing\n" "bad.dict has no words")
expect_refused("w D AH B AH L Y UW\n" "nothing to train on")
