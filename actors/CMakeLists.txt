# The state machines, the actors that carry them, and the client.

podsim_sources(machines machine coordinator worker)
podsim_sources(carriers transport)
podsim_sources(client client checkpoint tensorflow)
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  add_compile_options(-O1)
  podsim_sources(hot worker)  # Each core's every collective passes through these.
  set_source_files_properties(${hot} transport/worker_carrier.cpp PROPERTIES COMPILE_OPTIONS -O2)
endif()

add_library(podsim_actors STATIC ${machines} ${carriers} ${client})
target_include_directories(podsim_actors PUBLIC .)
target_link_libraries(podsim_actors
  PUBLIC podsim_schema
  PRIVATE podsim_tensorflow Boost::headers external::caf_core external::caf_io external::xxhash
          nlohmann_json::nlohmann_json OpenSSL::SSL spdlog::spdlog ${CMAKE_DL_LIBS})

# What applications link: every layer in one shared library, of which they see the public headers alone.
set(layers podsim_actors podsim_schema podsim_tensorflow podsim_runtime)
set(exports ${PROJECT_SOURCE_DIR}/deploy/cmake/exports.map)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(podsim SHARED ${objects})
add_library(podsim::podsim ALIAS podsim)
target_compile_features(podsim INTERFACE cxx_std_20)
target_include_directories(podsim INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                            $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
target_link_libraries(podsim PRIVATE ${layers})
target_link_options(podsim PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:--as-needed)
set_target_properties(podsim PROPERTIES LINK_DEPENDS ${exports})

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  set_source_files_properties(transport/node.cpp transport/threads.cpp
                              PROPERTIES COMPILE_DEFINITIONS PODSIM_THREAD_SANITIZED)
endif()
