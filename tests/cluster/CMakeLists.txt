lockstep_tests(cluster lockstep_cluster)

add_test(NAME cluster.mpirun
  COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR}/test_mpirun.py)
set_tests_properties(cluster.mpirun PROPERTIES TIMEOUT 900 SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
  ENVIRONMENT "LOCKSTEP_PROGRAM=$<TARGET_FILE:lockstep>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/server")
# Open MPI leaks, from modules that are gone by then and so cannot be named. test_cluster looks for our own leaks.
set_property(TEST cluster.mpirun APPEND PROPERTY ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
