# The wheel: podsim/ holds the module, bin/podsim, and in lib/ every library that a bare Linux lacks.

# Unlike RUNPATH, RPATH also serves the libraries that these load.
foreach(target podsim podsim_cli podsim_python)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(podsim PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(podsim_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
set_target_properties(podsim_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)

install(TARGETS podsim_python LIBRARY DESTINATION podsim COMPONENT wheel)
install(TARGETS podsim podsim_cli LIBRARY DESTINATION podsim/lib COMPONENT wheel
                                  RUNTIME DESTINATION podsim/bin COMPONENT wheel)
install(DIRECTORY ${packages}/podsim/_core DESTINATION podsim COMPONENT wheel)
install(FILES podsim.pth DESTINATION . COMPONENT wheel)

# A wheel cannot hold links, so each library is copied under the one name that it is loaded by.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES $<TARGET_FILE:podsim_cli> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
  list(FILTER libraries EXCLUDE REGEX "/libpodsim[^/]*$")
  set(packages libboost1.81-dev libcli11-dev libeigen3-dev libxbyak-dev nlohmann-json3-dev)  # Compiled in.
  foreach(library ${libraries})
    get_filename_component(name ${library} NAME)
    file(REAL_PATH ${library} real)
    file(INSTALL ${real} DESTINATION ${CMAKE_INSTALL_PREFIX}/podsim/lib RENAME ${name} TYPE FILE)

    # Debian keeps a library's licence under the name of its package.
    get_filename_component(real_name ${real} NAME)
    execute_process(COMMAND dpkg-query --search */${real_name} OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:]+" package "${owner}")
    if(NOT package)
      set(package ${name})
    endif()
    list(APPEND packages ${package})
  endforeach()
  foreach(package ${packages})
    if(EXISTS /usr/share/doc/${package}/copyright)
      file(REAL_PATH /usr/share/doc/${package}/copyright licence)
      file(INSTALL ${licence} DESTINATION ${CMAKE_INSTALL_PREFIX}/podsim/licences RENAME ${package} TYPE FILE)
    else()
      message(WARNING "The wheel carries ${package} without its licence, which was not found.")
    endif()
  endforeach()
]] COMPONENT wheel)
