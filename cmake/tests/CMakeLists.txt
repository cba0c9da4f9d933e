enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)

function(add_asd_edge_test source library)
    get_filename_component(name "${source}" NAME_WE)
    add_executable(${name} "${source}")
    target_link_libraries(${name} PRIVATE ${library} ${system_libraries} "${SOXR_LIBRARY}")
    add_test(NAME ${name} COMMAND ${name} ${ARGN} "${ASD_EDGE_TEST_MODEL}")
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

add_asd_edge_test(scorer_test.cpp asd_edge::asd_edge)
# These call internal functions, which the public calls reach only with a GPU or a faulty engine.
foreach(source engine_cache_test.c model_test.c probe_test.c results_test.c runtime_test.c
               saved_state_test.c session_test.c)
    add_asd_edge_test(${source} asd_edge_objects)
endforeach()

add_asd_edge_test(vectors_test.c asd_edge_objects
                  "${PROJECT_SOURCE_DIR}/../tests/c_library/reference_vectors.txt")
add_asd_edge_test(stream_test.cpp asd_edge::asd_edge)
add_asd_edge_test(allocation_test.c asd_edge_objects)
foreach(function malloc calloc realloc strndup)
    target_link_options(allocation_test PRIVATE "LINKER:--wrap=${function}")
endforeach()

add_asd_edge_test(batch_test.cpp asd_edge::asd_edge)
target_compile_definitions(batch_test PRIVATE IS_EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING}>)

set(onnxruntime_library libonnxruntime.so)
if(ONNXRUNTIME_LIBRARY)
    set(onnxruntime_library "${ONNXRUNTIME_LIBRARY}")
endif()
add_executable(gpu_test gpu_test.cpp)
target_link_libraries(gpu_test PRIVATE asd_edge::asd_edge)
foreach(engine cuda trt)
    add_test(NAME gpu_test_${engine}
             COMMAND gpu_test "${ASD_EDGE_TEST_MODEL}" ${engine} "${onnxruntime_library}")
    set_tests_properties(gpu_test_${engine} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1800)
endforeach()

if(NOT CMAKE_CROSSCOMPILING) # These score too many windows for an emulator.
    set(simulated_directory "${CMAKE_CURRENT_BINARY_DIR}/simulated")
    add_library(simulated_gpu SHARED simulated_driver.cpp simulated_runtime.cpp)
    set_target_properties(simulated_gpu PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY "${simulated_directory}")
    target_include_directories(simulated_gpu SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE_DIR}")
    target_compile_definitions(simulated_gpu PRIVATE REAL_ONNXRUNTIME="${onnxruntime_library}")
    target_link_libraries(simulated_gpu PRIVATE ${system_libraries})
    # With a version, its OrtGetApiBase does not intercept the real runtime's calls to its own.
    target_link_options(simulated_gpu PRIVATE LINKER:--default-symver)
    file(MAKE_DIRECTORY "${simulated_directory}")
    file(CREATE_LINK libcuda.so.1 "${simulated_directory}/libnvinfer.so.10" SYMBOLIC)

    add_asd_edge_test(staging_test.cpp "asd_edge::asd_edge;simulated_gpu")
    add_test(NAME gpu_test_simulated COMMAND gpu_test "${ASD_EDGE_TEST_MODEL}" cuda libcuda.so.1)
    set_tests_properties(staging_test gpu_test_simulated PROPERTIES
                         ENVIRONMENT "LD_LIBRARY_PATH=${simulated_directory}" TIMEOUT 600)
endif()

# tests/c_library/test_c_stream.py and benchmarks/c_library.py run this.
add_executable(stream_script stream_script.cpp)
target_link_libraries(stream_script PRIVATE asd_edge::asd_edge)

# tests/c_library/test_c_speed.py runs this.
add_executable(speed_test speed_test.cpp)
target_link_libraries(speed_test PRIVATE asd_edge::asd_edge)

# tests/c_library/test_c_batch.py runs this.
add_executable(batch_script batch_script.cpp)
target_link_libraries(batch_script PRIVATE asd_edge::asd_edge)
