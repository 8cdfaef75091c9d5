lockstep_tests(format)
