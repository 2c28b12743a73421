# A project of its own, since libFuzzer needs Clang; `./run fuzz` builds it. Only the code under test is compiled here,
# with coverage and sanitizers. Whatever that calls comes from the libraries of the ordinary build.
cmake_minimum_required(VERSION 3.25)
project(podsim_fuzzers LANGUAGES C CXX)

option(PODSIM_FUZZ_DEEP "Optimise, and instrument the passes behind the readers too: for long runs" OFF)

get_filename_component(root ../.. ABSOLUTE)
set(CMAKE_BUILD_TYPE Fuzz)
include(${root}/deploy/cmake/compiler.cmake)
include(${root}/deploy/cmake/dependencies.cmake)

set(folders runtime/hlo runtime/ir runtime/tensor runtime/tensorflow/formats runtime/tensorflow/model schema/protocol)
if(PODSIM_FUZZ_DEEP)
  list(APPEND folders runtime/base runtime/builder runtime/compiler runtime/cost runtime/device runtime/memory
       runtime/tensorflow runtime/topology)
  add_compile_options(-O1)
endif()
list(TRANSFORM folders PREPEND ${root}/)
podsim_sources(sources ${folders})

add_compile_options(-gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
                    -fno-sanitize=function,vptr)  # These two need all of a program to be Clang's.
add_compile_definitions(PODSIM_SANITIZED _GLIBCXX_ASSERTIONS)
# mold would take a second copy of an instrumented file from the libraries.
add_link_options(-fsanitize=address,undefined -fuse-ld=bfd)

add_library(instrumented OBJECT ${sources})
target_precompile_headers(instrumented PRIVATE <algorithm> <filesystem> <functional> <map> <memory> <optional> <span>
                          <string> <unordered_map> <variant> <vector> <fmt/core.h>)
target_include_directories(instrumented PUBLIC ${root}/runtime ${root}/runtime/include ${root}/schema
                                               ${root}/actors/include)
target_include_directories(instrumented SYSTEM PUBLIC ${root}/build/generated)
target_link_libraries(instrumented PUBLIC
  ${root}/build/schema/libpodsim_schema.a ${root}/build/runtime/tensorflow/libpodsim_tensorflow.a
  ${root}/build/runtime/libpodsim_runtime.a
  Boost::headers CapnProto::capnp external::dnnl external::snappy external::xxhash external::zip fmt::fmt gomp hwy::hwy
  nlohmann_json::nlohmann_json protobuf::libprotobuf ZLIB::ZLIB)

foreach(name checkpoint hlo tensor_file tensorflow wire)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE instrumented)
endforeach()

add_executable(wire_seeds wire_seeds.cpp)
target_link_libraries(wire_seeds PRIVATE instrumented)
