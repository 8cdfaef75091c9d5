# Enables the CUDA language if the back end is to be built.
set(LOCKSTEP_CUDA AUTO CACHE STRING
  "ON: kernels for every supported card. AUTO: for this machine's cards, if it has any and nvcc. OFF: none")
if(NOT LOCKSTEP_CUDA)
  return()
endif()

# An explicit CMAKE_CUDA_ARCHITECTURES overrides either list.
if(NOT CMAKE_CUDA_ARCHITECTURES AND LOCKSTEP_CUDA STREQUAL "AUTO")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  foreach(card ${cards})
    if(card VERSION_GREATER_EQUAL 7.5)
      string(REPLACE "." "" card ${card})
      list(APPEND found_cards ${card})
    endif()
  endforeach()
  if(NOT found_cards)
    message(STATUS "Building without CUDA: no card from sm_75 on. -DLOCKSTEP_CUDA=ON builds it anyway.")
    return()
  endif()
elseif(NOT CMAKE_CUDA_ARCHITECTURES)
  # Code for sm_80 runs up to sm_89. For cards after sm_90 the driver compiles the PTX on first use.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()

function(lockstep_lacks_cuda needed)
  if(NOT LOCKSTEP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "LOCKSTEP_CUDA needs ${needed}.")
  endif()
  message(WARNING "Building without CUDA. To use the GPU, install ${needed}.")
endfunction()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
if(NOT nvcc_version MATCHES "release ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 12.4)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that a later run finds a newer one
  lockstep_lacks_cuda("nvcc, from the CUDA toolkit 12.4 or later")
  return()
endif()

# A card that is newer than the toolkit gets PTX.
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_cards)
foreach(card ${found_cards})
  if(NOT known_cards MATCHES "sm_${card}\n")
    set(card 90-virtual)
  endif()
  list(APPEND CMAKE_CUDA_ARCHITECTURES ${card})
endforeach()
list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)

# nvcc refuses a GCC that is newer than itself, so the kernels' few lines of host code may need an older one.
function(nvcc_takes result compiler)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${compiler} -E -x cu /dev/null
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(CMAKE_CUDA_HOST_COMPILER NAMES $ENV{CUDAHOSTCXX} ${CMAKE_CXX_COMPILER} g++-15 g++-14 g++-13 g++-12
  VALIDATOR nvcc_takes)
if(NOT CMAKE_CUDA_HOST_COMPILER)
  lockstep_lacks_cuda("a GCC that this nvcc accepts, such as g++-13, on the path or in CUDAHOSTCXX")
  return()
endif()

# nvcc goes no further than C++20, so the headers that kernels include must keep to that.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# These would put that older GCC's C++ run time in place of the compiler's own.
set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
find_package(CUDAToolkit 12.4 REQUIRED)
message(STATUS "Building CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")
