# The plugin library and its fuzzers, under ASan and UBSan. It needs clang. Run: .ci/run fuzz
cmake_minimum_required(VERSION 3.24)
project(tftrt_ops_fuzz LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Sanitized)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-O1 -gline-tables-only -fsanitize=address,undefined,fuzzer-no-link
                    -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)

set(ENV{TFTRT_OPS_CUDA_ARCHS} none)
set(TFTRT_OPS_WITH_TENSORFLOW OFF)
add_subdirectory(../.. package)

foreach(fuzzer fuzz_plugins fuzz_engine_file fuzz_cuda_op)
  add_executable(${fuzzer} ${fuzzer}.cc)
  target_include_directories(${fuzzer} PRIVATE ../..)
  target_link_libraries(${fuzzer} PRIVATE tftrt_plugins)
  target_link_options(${fuzzer} PRIVATE -fsanitize=address,undefined,fuzzer)
  # Only the library's branches should guide the search.
  target_compile_options(${fuzzer} PRIVATE -fno-sanitize=fuzzer-no-link)
endforeach()
