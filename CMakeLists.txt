# The route that `pip install .` takes. BUILD makes the same files with Bazel.
cmake_minimum_required(VERSION 3.24)
project(tftrt_ops LANGUAGES CXX)

include(cc/cmake/tftrt_ops.cmake)
option(TFTRT_OPS_WITH_TENSORFLOW "Build the op library as well as the plugin library" ON)

function(add_shipped_library name destination)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE .)
  tftrt_ops_configure(${name})
  install(TARGETS ${name} LIBRARY DESTINATION tftrt_ops/${destination})
endfunction()

tftrt_ops_glob(sources cc/core cc/ops/* cc/tensorrt cc/engine)
add_shipped_library(tftrt_plugins lib ${sources})
target_link_libraries(tftrt_plugins PRIVATE ${CMAKE_DL_LIBS})

foreach(name nvinfer nvinfer_plugin)
  add_shipped_library(${name} lib/shim cc/tensorrt/shim/empty.cc)
  set_target_properties(${name} PROPERTIES SUFFIX .so.8.6.1)
  target_link_options(${name} PRIVATE LINKER:--filter=lib${name}.so.8)
endforeach()

install(DIRECTORY cc/core cc/cmake DESTINATION tftrt_ops/include/cc
        FILES_MATCHING PATTERN *.h PATTERN *.cuh PATTERN *.cmake PATTERN *.py
        PATTERN __pycache__ EXCLUDE)

if(NOT TFTRT_OPS_WITH_TENSORFLOW)
  return()
endif()

execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_SOURCE_DIR}/python/build/tf_config.py
                OUTPUT_VARIABLE tf COMMAND_ERROR_IS_FATAL ANY)
foreach(key version include lib tftrt)
  string(JSON tf_${key} GET "${tf}" ${key})
endforeach()
string(JSON tf_defines GET "${tf}" defines)
string(REGEX MATCHALL "[A-Za-z_][^\"]*" tf_defines "${tf_defines}")

tftrt_ops_glob(sources cc/tensorflow cc/engine/tensorflow)
add_shipped_library(tftrt_ops lib ${sources})
target_include_directories(tftrt_ops SYSTEM PRIVATE ${tf_include})
target_compile_definitions(tftrt_ops PRIVATE ${tf_defines} NDEBUG)
target_compile_options(tftrt_ops PRIVATE -O1)
target_link_directories(tftrt_ops PRIVATE ${tf_lib})
target_link_libraries(tftrt_ops PRIVATE tftrt_plugins -l:libtensorflow_framework.so.2
                                        -l:libtensorflow_cc.so.2)
set_target_properties(tftrt_ops PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../tensorflow")

if(tf_tftrt)
  tftrt_ops_glob(sources cc/tftrt cc/tensorflow/xla)
  target_sources(tftrt_ops PRIVATE ${sources})
  target_include_directories(tftrt_ops SYSTEM PRIVATE cc/tftrt/include
                             ${tf_include}/third_party/gpus/cuda/include)
  target_compile_definitions(tftrt_ops PRIVATE GOOGLE_CUDA=1 GOOGLE_TENSORRT=1)
else()
  message(STATUS "TensorFlow ${tf_version} has no TF-TRT: building the ops without conversion")
endif()

string(REGEX REPLACE "^(ON|TRUE)$" true tf_tftrt ${tf_tftrt})
string(REGEX REPLACE "^(OFF|FALSE)$" false tf_tftrt ${tf_tftrt})
file(WRITE ${CMAKE_BINARY_DIR}/build.json
     "{\"tensorflow\": \"${tf_version}\", \"tftrt\": ${tf_tftrt}, "
     "\"cuda\": \"${CMAKE_CUDA_COMPILER_VERSION}\", \"cuda_archs\": \"${TFTRT_OPS_CUDA_ARCHS}\"}\n")
install(FILES ${CMAKE_BINARY_DIR}/build.json DESTINATION tftrt_ops/lib)
