lockstep_tests(hub lockstep_hub)

get_target_property(downloads lockstep_hub LOCKSTEP_DOWNLOADS)
if(downloads)
  target_sources(test_hub PRIVATE curl/download_test.cpp curl/mock_server.cpp)
  target_link_libraries(test_hub PRIVATE OpenSSL::Crypto)
endif()
