file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(lockstep ${sources})
if(TARGET lockstep_server)
  target_link_libraries(lockstep PRIVATE lockstep_server)
else()
  set_source_files_properties(serve.cpp PROPERTIES HEADER_FILE_ONLY ON)
  target_sources(lockstep PRIVATE no_httplib/serve.cpp)
endif()
target_link_libraries(lockstep PRIVATE lockstep_planner lockstep_verify lockstep_hub lockstep_sampling lockstep_text deps::cli11 deps::json)
# Parsing takes no time to run, and optimising CLI11 takes long.
set_source_files_properties(command_line.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
