lockstep_component(backend lockstep_format)
file(GLOB host_sources CONFIGURE_DEPENDS host/*.cpp reference/*.cpp)
target_sources(lockstep_backend PRIVATE ${host_sources})
target_sources(lockstep_backend PRIVATE cuda/absent.cpp)
