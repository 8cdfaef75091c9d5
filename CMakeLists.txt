cmake_minimum_required(VERSION 4.4)
project(lockstep VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Inference engine for DeepSeek models whose results depend on the tokens alone")

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "Lockstep needs GCC 16 or later, and ${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_VERSION}. "
    "Remove ${PROJECT_BINARY_DIR}, and name a newer one in CXX.")
endif()

option(LOCKSTEP_TESTS "Build the tests and benchmarks" ON)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
# Assertions stay on: none is in an inner loop, and a wrong token costs more than they do.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/components.cmake)
include(cmake/cuda.cmake)

# In dependency order: a component uses only those before it.
foreach(component base format text chat sampling constraint hub backend state placement model engine planner cluster quality serving verify server cli capi)
  add_subdirectory(src/${component})
endforeach()
if(LOCKSTEP_SANITIZE)
  lockstep_sanitize_components()
endif()

include(cmake/install.cmake)
include(cmake/packages.cmake)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
