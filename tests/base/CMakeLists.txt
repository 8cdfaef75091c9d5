lockstep_tests(base)
