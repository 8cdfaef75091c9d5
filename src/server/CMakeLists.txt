if(NOT httplib_INCLUDE_DIR)
  message(WARNING "Building without lockstep serve, since httplib.h is missing; scripts/setup installs it.")
  return()
endif()

add_subdirectory(page)
lockstep_component(server lockstep_serving lockstep_chat lockstep_constraint)
target_link_libraries(lockstep_server PRIVATE lockstep_page deps::json Threads::Threads)
target_include_directories(lockstep_server SYSTEM PRIVATE ${httplib_INCLUDE_DIR})
# Next to a token's time this code takes none, but its two libraries are slow to compile. So each is compiled once.
target_compile_options(lockstep_server PRIVATE -O1)
set_target_properties(lockstep_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
