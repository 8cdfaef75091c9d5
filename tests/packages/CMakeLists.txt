# Other programs cannot link a sanitized library, so such a build is never packaged.
if(LOCKSTEP_SANITIZE)
  return()
endif()

add_test(NAME packages
  COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_packages.py)
set_tests_properties(packages PROPERTIES TIMEOUT 900 ENVIRONMENT LOCKSTEP_BUILD=${PROJECT_BINARY_DIR})
