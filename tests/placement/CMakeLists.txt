lockstep_tests(placement)
