lockstep_tests(chat lockstep_chat)
target_sources(test_chat PRIVATE ../text/small_vocabulary.cpp)
