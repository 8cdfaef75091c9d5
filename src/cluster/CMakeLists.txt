lockstep_component(cluster lockstep_planner ${CMAKE_DL_LIBS})

# Two checkouts of one version may differ in their messages or their arithmetic, so ranks compare their sources.
set(sources ${PROJECT_SOURCE_DIR}/src)
set(version_text ${PROJECT_BINARY_DIR}/version_text.cpp)
file(GLOB_RECURSE files CONFIGURE_DEPENDS ${sources}/*.cpp ${sources}/*.h ${sources}/*.cu ${sources}/*.cuh)
add_custom_command(OUTPUT ${version_text} DEPENDS ${files} version_text.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DVERSION=${PROJECT_VERSION} -DOUTPUT=${version_text}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/version_text.cmake)
target_sources(lockstep_cluster PRIVATE ${version_text})
# Unoptimised, the text stays in one piece in the program, where `strings` finds it.
set_source_files_properties(${version_text} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

# Only this module links MPI, and it is loaded only under mpirun. So the program starts where there is no MPI.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  add_library(lockstep_mpi MODULE mpi/mpi_transport.cpp)
  target_link_libraries(lockstep_mpi PRIVATE lockstep_options MPI::MPI_CXX)
  set_target_properties(lockstep_mpi PROPERTIES
    PREFIX "" OUTPUT_NAME lockstep-mpi LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_dependencies(lockstep_cluster lockstep_mpi)
else()
  message(STATUS "Building without several machines, which need Open MPI")
endif()
