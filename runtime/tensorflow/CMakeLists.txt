# TensorFlow's files, read and lowered to the IR.

podsim_sources(sources .)
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  # None of this runs in a step, and a rule for an op does little but call the builder.
  podsim_sources(rules ops)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O1)
  set_source_files_properties(${rules} PROPERTIES COMPILE_OPTIONS -O0)
endif()

add_library(podsim_tensorflow STATIC ${sources})
target_link_libraries(podsim_tensorflow PUBLIC podsim_runtime PRIVATE external::snappy protobuf::libprotobuf)
