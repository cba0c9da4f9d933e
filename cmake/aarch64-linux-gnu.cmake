# Cross-builds for a Jetson, or any other 64-bit Arm Linux. Add -DCMAKE_SYSROOT=<a copy of the
# device's root> for real firmware: this machine's cross glibc may be newer than the device's.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc CACHE FILEPATH "The C cross-compiler")
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++ CACHE FILEPATH "The C++ cross-compiler")

set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)

if(CMAKE_SYSROOT)
    set(target_root "${CMAKE_SYSROOT}")
else()
    set(target_root /usr/aarch64-linux-gnu)
endif()
list(APPEND CMAKE_FIND_ROOT_PATH "${target_root}")
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L "${target_root}")
