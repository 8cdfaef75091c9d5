# A test for each file. scripts/test installs the Python packages.
file(GLOB suites CONFIGURE_DEPENDS test_*.py)
foreach(suite ${suites})
  cmake_path(GET suite STEM name)
  add_test(NAME server.${name} COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q -rs ${suite})
  set_tests_properties(server.${name} PROPERTIES TIMEOUT 900 ENVIRONMENT LOCKSTEP_PROGRAM=$<TARGET_FILE:lockstep>
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endforeach()
