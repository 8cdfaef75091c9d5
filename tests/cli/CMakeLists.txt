lockstep_tests(cli lockstep_text deps::json)
add_dependencies(test_cli lockstep)
target_compile_definitions(test_cli PRIVATE LOCKSTEP_PROGRAM="$<TARGET_FILE:lockstep>")
