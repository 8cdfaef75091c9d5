# What `cmake --install` and the packages hold. The installed tree can be moved as a whole.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)
set(private_libraries ${CMAKE_INSTALL_LIBDIR}/lockstep)

# A GCC that is newer than the system brings its own C++ run time, which no package of the system could supply.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so
  OUTPUT_VARIABLE cxx_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
file(REAL_PATH ${cxx_runtime} cxx_runtime)
if(NOT cxx_runtime MATCHES "^(/usr)?/lib(64)?/([^/]+-linux-gnu/)?libstdc" AND NOT LOCKSTEP_SANITIZE)
  foreach(target lockstep liblockstep lockstep_mpi)
    if(TARGET ${target})
      target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
    endif()
  endforeach()
endif()

# lockstep_install(TARGET FOLDER [ARGUMENT...]): installs a binary that finds its libraries in the private folder.
# Left to itself, CMake would end the built file's run path with an empty entry, which stands for the current folder.
function(lockstep_install target folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE from)
  file(RELATIVE_PATH way ${from} ${CMAKE_INSTALL_FULL_LIBDIR}/lockstep)
  set(in_checkout ${PROJECT_SOURCE_DIR}/.deps/lib)
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON INSTALL_RPATH "$ORIGIN/${way};${in_checkout}")
  install(TARGETS ${target} ${ARGN} RUNTIME_DEPENDENCY_SET linked DESTINATION ${folder})
  install(CODE "
    set(folder [[${folder}]])
    cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
    file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${folder}/$<TARGET_FILE_NAME:${target}>\"
      OLD_RPATH [[$ORIGIN/${way}:${in_checkout}]] NEW_RPATH [[$ORIGIN/${way}]])")
endfunction()

lockstep_install(lockstep ${CMAKE_INSTALL_BINDIR})
lockstep_install(liblockstep ${CMAKE_INSTALL_LIBDIR} EXPORT lockstep)
install(RUNTIME_DEPENDENCY_SET linked DESTINATION ${private_libraries}
  POST_INCLUDE_REGEXES "/\\.deps/lib/" POST_EXCLUDE_REGEXES ".*")
# The program opens this one along its run path when it needs it.
if(ggml_LIBRARY MATCHES "/\\.deps/lib/")
  install(FILES ${ggml_LIBRARY} DESTINATION ${private_libraries})
endif()
# And this one beside itself.
if(TARGET lockstep_mpi)
  set_target_properties(lockstep_mpi PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS lockstep_mpi DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT mpi)
endif()

install(FILES include/lockstep.h TYPE INCLUDE)
target_include_directories(liblockstep INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(EXPORT lockstep FILE lockstep-config.cmake NAMESPACE lockstep:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

file(RELATIVE_PATH way_to_header ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/lockstep.pc.in lockstep.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lockstep.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES src/cli/completion/lockstep.bash RENAME lockstep
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES src/cli/completion/_lockstep DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)
install(FILES src/cli/completion/lockstep.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE NOTICE.md TYPE DOC)
install(FILES LICENSE RENAME copyright TYPE DOC) # Debian's name for it
install(DIRECTORY docs examples licenses TYPE DOC PATTERN build EXCLUDE)
