# How to compile op definitions. This package and users' op projects both include it.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(CMAKE_CUDA_COMPILER)
  set(ENV{CUDACXX} "${CMAKE_CUDA_COMPILER}")
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_LIST_DIR}/cuda_config.py"
                OUTPUT_VARIABLE tftrt_ops_cuda COMMAND_ERROR_IS_FATAL ANY)
string(JSON TFTRT_OPS_CUDA_ARCHS GET "${tftrt_ops_cuda}" archs)
string(JSON tftrt_ops_nvcc GET "${tftrt_ops_cuda}" nvcc)

if(TFTRT_OPS_CUDA_ARCHS)
  # The last architecture also gets PTX, for later GPUs.
  string(REPLACE "," "-real;" CMAKE_CUDA_ARCHITECTURES "${TFTRT_OPS_CUDA_ARCHS}")
  set(ENV{CUDACXX} "${tftrt_ops_nvcc}")
  # PyPI's nvcc looks for its runtime in lib64, and its package puts it in lib.
  if(tftrt_ops_nvcc MATCHES "^(.*/nvidia/cu[0-9]+)/bin/nvcc$")
    set(ENV{LIBRARY_PATH} "${CMAKE_MATCH_1}/lib")
    link_directories("${CMAKE_MATCH_1}/lib")
  endif()
  enable_language(CUDA)
  set(TFTRT_WITH_CUDA 1)
else()
  message(STATUS "This build is CPU-only: no GPU kernels and no engines.")
  set(TFTRT_WITH_CUDA 0)
endif()

# Sets `result` to the sources in the given folders.
function(tftrt_ops_glob result)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  if(TFTRT_WITH_CUDA)
    list(TRANSFORM ARGN APPEND /*.cu OUTPUT_VARIABLE cuda_patterns)
    list(APPEND patterns ${cuda_patterns})
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

function(tftrt_ops_configure target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 17 CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_definitions(${target} PRIVATE TFTRT_WITH_CUDA=${TFTRT_WITH_CUDA})
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wno-sign-compare -Wno-overloaded-virtual>
    $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -Xfatbin=-compress-all>)
  # Registries keep pointers into the library, so it must never be unloaded.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL)
endfunction()
