lockstep_tests(model)
