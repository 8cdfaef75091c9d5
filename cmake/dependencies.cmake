# Libraries come from .deps/ where scripts/setup has filled it, and otherwise from the system.
list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps)

find_package(Threads REQUIRED)
# std::format would be compiled again for each source file, at three seconds a time.
find_package(fmt 12 REQUIRED)
find_package(hwy 1.4 REQUIRED)
find_package(CURL)
find_package(OpenSSL COMPONENTS Crypto)

# The rest is located by file, since these packages' own CMake files are missing or ask for more than is installed.
function(lockstep_import name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(deps::${name} INTERFACE IMPORTED)
  target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(ARGN)
    find_library(${name}_LIBRARY NAMES ${ARGN} REQUIRED)
    target_link_libraries(deps::${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

lockstep_import(json nlohmann/json.hpp)
lockstep_import(httplib httplib.h)
lockstep_import(cli11 CLI/CLI.hpp)
lockstep_import(pcre2 pcre2.h pcre2-8)
lockstep_import(xxhash xxhash.h libxxhash.a xxhash)

# Nothing links ggml: `quantize` opens it by this name, along the program's run path. A package ships the file beside
# its other libraries.
find_library(ggml_LIBRARY libggml-base.so.0)
if(ggml_LIBRARY)
  cmake_path(GET ggml_LIBRARY PARENT_PATH ggml_folder)
  list(APPEND CMAKE_BUILD_RPATH ${ggml_folder})
else()
  message(STATUS "There is no libggml-base.so.0, which `quantize` needs for block types")
endif()
