# From the manual of release 0.1.0. It must keep working as it is.
cmake_minimum_required(VERSION 3.16)
project(monitor CXX)
find_package(asd_edge 0.1 REQUIRED)
add_executable(monitor main.cpp)
target_compile_features(monitor PRIVATE cxx_std_17)
target_link_libraries(monitor PRIVATE asd_edge::asd_edge)
