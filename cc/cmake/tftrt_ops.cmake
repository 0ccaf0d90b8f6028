# How to compile op definitions. This package and users' op projects both include it.
#
# TFTRT_OPS_CUDA_ARCHS in the environment lists compute capabilities, as in "80,90". The last also
# gets PTX, for later GPUs. "none" builds for the CPU alone.
include(CheckLanguage)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(TFTRT_OPS_CUDA_ARCHS "$ENV{TFTRT_OPS_CUDA_ARCHS}")
if(NOT TFTRT_OPS_CUDA_ARCHS)
  set(TFTRT_OPS_CUDA_ARCHS "75,80,90") # Code for 80 also runs on 86, 87 and 89.
endif()
if(NOT TFTRT_OPS_CUDA_ARCHS STREQUAL "none")
  check_language(CUDA)
endif()

if(CMAKE_CUDA_COMPILER AND NOT TFTRT_OPS_CUDA_ARCHS STREQUAL "none")
  string(REPLACE "," "-real;" CMAKE_CUDA_ARCHITECTURES "${TFTRT_OPS_CUDA_ARCHS}")
  enable_language(CUDA)
  set(TFTRT_WITH_CUDA 1)
else()
  message(WARNING "No nvcc is in use, so this build is CPU-only: no GPU kernels and no engines.")
  set(TFTRT_OPS_CUDA_ARCHS "")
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
