lockstep_tests(text lockstep_text)
