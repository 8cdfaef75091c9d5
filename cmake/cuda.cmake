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

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version ERROR_QUIET)
if(NOT nvcc_version MATCHES "release ([0-9.]+)" OR CMAKE_MATCH_1 VERSION_LESS 12.4)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that a later run finds a newer one
  if(NOT LOCKSTEP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "LOCKSTEP_CUDA needs nvcc. Install the CUDA toolkit, 12.4 or later.")
  endif()
  message(WARNING "Building without CUDA: there is no nvcc of 12.4 or later. Install that toolkit to use the GPU.")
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

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# Debian 12's CMake, 3.25.1, does not know nvcc's option for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
find_package(CUDAToolkit 12.4 REQUIRED)
message(STATUS "Building CUDA kernels for ${CMAKE_CUDA_ARCHITECTURES}")
