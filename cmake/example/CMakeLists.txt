# Builds with the library, or alone against an installed one. Copy it to start an app.
cmake_minimum_required(VERSION 3.16)
project(asd_edge_example LANGUAGES C CXX)

if(NOT TARGET asd_edge::asd_edge)
    find_package(asd_edge REQUIRED)
endif()

add_executable(asd-edge-score score.cpp)
target_compile_features(asd-edge-score PRIVATE cxx_std_17)
target_link_libraries(asd-edge-score PRIVATE asd_edge::asd_edge)

find_package(ALSA QUIET)
if(ALSA_FOUND)
    add_executable(asd-edge-listen listen.c)
    target_link_libraries(asd-edge-listen PRIVATE asd_edge::asd_edge ALSA::ALSA)
else()
    message(STATUS "asd-edge-listen is skipped: it needs libasound2-dev")
endif()
