# Generates shared_constants.h, with one macro for each constant of the Python package's data file.
set(constants_file "${PROJECT_SOURCE_DIR}/../asd_edge/shared_constants.conf")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${constants_file}")

file(STRINGS "${constants_file}" assignments ENCODING UTF-8 REGEX "^[^#]")
set(header "/* Generated from asd_edge/shared_constants.conf, which explains each. */\n#pragma once\n")
foreach(assignment IN LISTS assignments)
    string(REPLACE " = " " " definition "${assignment}")
    string(APPEND header "#define ${definition}\n")
endforeach()
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/generated/shared_constants.h" CONTENT "${header}")
