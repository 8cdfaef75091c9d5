lockstep_tests(state)
