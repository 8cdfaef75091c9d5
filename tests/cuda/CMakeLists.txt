lockstep_tests(cuda)
