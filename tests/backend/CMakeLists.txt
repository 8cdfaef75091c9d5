lockstep_tests(backend hwy::hwy)
