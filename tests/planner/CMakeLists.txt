lockstep_tests(planner)
