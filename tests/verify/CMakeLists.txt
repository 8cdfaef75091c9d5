lockstep_tests(verify)
