target_sources(lockstep_backend PRIVATE footprint.cpp)
if(NOT CMAKE_CUDA_COMPILER_LOADED)
  target_sources(lockstep_backend PRIVATE absent.cpp)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/(absent|footprint)\\.cpp$")
target_sources(lockstep_backend PRIVATE ${sources})
list(FILTER sources INCLUDE REGEX "\\.cu$")
set_source_files_properties(${sources} TARGET_DIRECTORY lockstep_backend PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The static run time looks for the driver when it is first called, so the program starts without one.
target_link_libraries(lockstep_backend PRIVATE CUDA::cudart_static)
# Equal bits need no fused multiply-add but those written out, IEEE division and roots, and subnormals kept.
target_compile_options(lockstep_backend PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --prec-div=true --prec-sqrt=true --ftz=false>
  $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda --expt-relaxed-constexpr -Xcompiler=-Wall>
  $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${LOCKSTEP_WERROR}>>:--Werror=all-warnings>)
