# Plain C++: no actors, sockets or processes.

# Messages of TensorFlow's and XLA's file formats.
file(GLOB formats CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/schema/formats/*.proto)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
set(format_sources "")
foreach(format ${formats})
  get_filename_component(name ${format} NAME_WE)
  add_custom_command(
    OUTPUT ${generated}/formats/${name}.pb.cc ${generated}/formats/${name}.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/schema --cpp_out ${generated} ${format}
    DEPENDS ${formats})
  list(APPEND format_sources ${generated}/formats/${name}.pb.cc)
endforeach()

podsim_sources(hot kernels)
podsim_sources(algebra kernels/algebra)
list(REMOVE_ITEM hot ${algebra})
podsim_sources(warm tensor executor collectives memory)
podsim_sources(cold base topology ir hlo builder compiler device cost report)
# Build time counts too: only code that runs in a step is worth the optimiser's full effort.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  # Nothing reads the floating-point exception flags, and keeping them exact stops loops from being vectorised.
  # At -O3, GCC 12 sees an overflow in fmt that is not there.
  set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS
                              "-O3;-fno-trapping-math;$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>")
  set_source_files_properties(${cold} ${algebra} ${format_sources} PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_library(podsim_runtime STATIC ${hot} ${algebra} ${warm} ${cold} ${format_sources})
target_include_directories(podsim_runtime PUBLIC . include)
target_include_directories(podsim_runtime SYSTEM PUBLIC ${generated})
target_link_libraries(podsim_runtime
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE Eigen3::Eigen external::dnnl external::xxhash external::zip gomp hwy::hwy nlohmann_json::nlohmann_json
          protobuf::libprotobuf xbyak::xbyak ZLIB::ZLIB)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/tensorflow/CMakeLists.txt)
  add_subdirectory(tensorflow)
endif()
