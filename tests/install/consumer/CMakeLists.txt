cmake_minimum_required(VERSION 3.13)
project(consumer C)

find_package(mulacc 2.0 QUIET)
if(mulacc_FOUND)
  message(FATAL_ERROR "another major version was accepted")
endif()
find_package(mulacc 1.0 REQUIRED)

add_executable(shared client.c)
target_link_libraries(shared PRIVATE mulacc::mulacc)
add_executable(static client.c)
target_link_libraries(static PRIVATE mulacc::mulacc_static)
