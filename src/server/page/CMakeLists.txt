# The library lockstep_page: page_files() of server/page.h, with this folder's files as string literals.
set(type_html "text/html; charset=utf-8")
set(type_css "text/css; charset=utf-8")
set(type_js "text/javascript; charset=utf-8")
set(type_svg "image/svg+xml")

file(GLOB files CONFIGURE_DEPENDS *.html *.css *.js *.svg)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
foreach(file ${files})
  cmake_path(GET file FILENAME name)
  string(REGEX MATCH "[a-z]+$" extension ${name})
  string(REPLACE "/page/index.html" "/" path /page/${name})
  file(READ ${file} text)
  string(APPEND entries "{\"${path}\", \"${type_${extension}}\", R\"page_file(${text})page_file\"},\n")
endforeach()

file(CONFIGURE OUTPUT page_files.cpp @ONLY CONTENT [[
#include "server/page.h"

std::span<const lockstep::PageFile> lockstep::page_files() {
  static constexpr PageFile kFiles[] = {@entries@};
  return kFiles;
}
]])
add_library(lockstep_page STATIC ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
target_link_libraries(lockstep_page PUBLIC lockstep_options)
