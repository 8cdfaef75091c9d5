add_subdirectory(page)
lockstep_component(server lockstep_serving lockstep_chat lockstep_constraint)
target_link_libraries(lockstep_server PRIVATE lockstep_page deps::httplib deps::json Threads::Threads)
# Next to a token's time this code takes none, but its two libraries are slow to compile. So each is compiled once.
target_compile_options(lockstep_server PRIVATE -O1)
set_target_properties(lockstep_server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
