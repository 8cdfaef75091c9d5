lockstep_tests(constraint lockstep_constraint lockstep_chat deps::json)
target_sources(test_constraint PRIVATE ../text/small_vocabulary.cpp)
