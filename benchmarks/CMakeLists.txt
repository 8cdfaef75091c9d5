# Each file NAME.cpp is the program bench_NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE test_support)
endforeach()
target_link_libraries(bench_masks PRIVATE lockstep_constraint)
