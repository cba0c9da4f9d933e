cmake_minimum_required(VERSION 3.16) # The version in JetPack 5.

file(READ "${CMAKE_CURRENT_LIST_DIR}/../asd_edge/__init__.py" python_package)
string(REGEX MATCH "__version__ = \"([0-9]+\\.[0-9]+\\.[0-9]+)" _ "${python_package}")
project(asd_edge VERSION "${CMAKE_MATCH_1}" LANGUAGES C
        DESCRIPTION "Anomalous sound detection for machines, from one ONNX file")

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(ASD_EDGE_EXAMPLE "Build and install the example apps" ON)
set(ASD_EDGE_TEST_MODEL "" CACHE FILEPATH "Build the tests, which score with this model")
set(ONNXRUNTIME_ROOT "" CACHE PATH "An ONNX Runtime 1.16 or later, or just its headers")
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR) # Otherwise these are the parent project's.
    option(BUILD_SHARED_LIBS "Build a shared library in place of a static one" ON)
    if(NOT CMAKE_BUILD_TYPE)
        set(CMAKE_BUILD_TYPE Release)
    endif()
endif()

# The header is the same for every processor, so a cross-build may take it from outside its sysroot.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h
          HINTS "${ONNXRUNTIME_ROOT}"
          PATH_SUFFIXES include onnxruntime include/onnxruntime include/onnxruntime/core/session
          CMAKE_FIND_ROOT_PATH_BOTH)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
    message(FATAL_ERROR "onnxruntime_c_api.h was not found. Pass -DONNXRUNTIME_ROOT=<directory>; "
                        "docs/c-library.md says where to get one.")
endif()
if(NOT CMAKE_CROSSCOMPILING)
    find_library(ONNXRUNTIME_LIBRARY onnxruntime PATHS "${ONNXRUNTIME_ROOT}" PATH_SUFFIXES lib lib64
                 NO_DEFAULT_PATH DOC "The libonnxruntime.so to try before the system's")
endif()

find_path(SOXR_INCLUDE_DIR soxr.h)
find_library(SOXR_LIBRARY soxr)
if(NOT SOXR_INCLUDE_DIR OR NOT SOXR_LIBRARY)
    if(CMAKE_CROSSCOMPILING)
        message(FATAL_ERROR "The device's libsoxr was not found. Install libsoxr-dev on the device, "
                            "and pass a copy of its root as -DCMAKE_SYSROOT=<directory>")
    endif()
    message(FATAL_ERROR "libsoxr was not found. On Debian or Ubuntu: apt install libsoxr-dev")
endif()

include(shared_constants.cmake)
add_library(asd_edge_objects OBJECT
    src/alarms.c src/bytes.c src/channel_count.c src/clip.c src/cuda_driver.c src/diagnosis.c
    src/dropouts.c src/engine_cache.c src/engines.c src/errors.c src/gpu_runner.c src/infrasound.c
    src/launcher.c src/linear_prediction.c src/lossy_coding.c src/model.c src/nvidia.c
    src/onnx_container.c src/path_check.c src/probe.c src/providers.c src/results.c
    src/run_locator.c src/run_tracker.c src/runner.c src/runtime.c src/saved_state.c src/scorer.c
    src/scoring.c src/session.c src/speed_tracker.c src/staging.c src/stream.c src/stuck_buffer.c
    src/window_buffer.c src/window_speed.c)
set_target_properties(asd_edge_objects PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_include_directories(asd_edge_objects PUBLIC include src "${PROJECT_BINARY_DIR}/generated")
target_include_directories(asd_edge_objects SYSTEM
                           PUBLIC "${ONNXRUNTIME_INCLUDE_DIR}" "${SOXR_INCLUDE_DIR}")
target_compile_definitions(asd_edge_objects PUBLIC _GNU_SOURCE
                           PRIVATE ASD_EDGE_VERSION="${PROJECT_VERSION}")
if(ONNXRUNTIME_LIBRARY)
    target_compile_definitions(asd_edge_objects
                               PRIVATE ASD_EDGE_ONNXRUNTIME_LIBRARY="${ONNXRUNTIME_LIBRARY}")
endif()
# A parent project's -ffast-math would remove the checks for NaN. A fused multiply-add would round
# `evidence` differently from Python, which can move an alarm by one window.
target_compile_options(asd_edge_objects PRIVATE -fno-fast-math -ffp-contract=off)

# Before glibc 2.34, a dlopen'ed library can use threads only if the program links libpthread.
set(system_libraries -pthread -ldl -lm)
add_library(asd_edge $<TARGET_OBJECTS:asd_edge_objects>)
add_library(asd_edge::asd_edge ALIAS asd_edge)
target_link_libraries(asd_edge PUBLIC ${system_libraries} "$<BUILD_INTERFACE:${SOXR_LIBRARY}>")
list(JOIN system_libraries " " system_flags)
if(NOT BUILD_SHARED_LIBS) # Then it is the app that links libsoxr.
    target_link_libraries(asd_edge INTERFACE "$<INSTALL_INTERFACE:-lsoxr>")
    string(PREPEND system_flags "-lsoxr ")
endif()
target_include_directories(asd_edge INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
# SOVERSION is the last release that changed a struct or a call. Older apps must be rebuilt.
set_target_properties(asd_edge PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.1)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/asd_edge")
install(TARGETS asd_edge EXPORT asd_edge)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT asd_edge NAMESPACE asd_edge:: FILE asd_edgeConfig.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(asd_edgeConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/asd_edgeConfigVersion.cmake" DESTINATION "${package_dir}")

# Paths are relative to the library directory, so that the installed tree is relocatable.
file(RELATIVE_PATH lib_to_include "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(asd_edge.pc.in asd_edge.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/asd_edge.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(ASD_EDGE_EXAMPLE)
    add_subdirectory(example)
    file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    get_directory_property(apps DIRECTORY example BUILDSYSTEM_TARGETS)
    set_target_properties(${apps} PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
    install(TARGETS ${apps})
endif()
if(ASD_EDGE_TEST_MODEL)
    enable_testing()
    add_subdirectory(tests)
endif()
