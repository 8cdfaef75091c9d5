lockstep_tests(engine)
