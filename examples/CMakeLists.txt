# Builds the client examples against an installed upmi:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/examples
cmake_minimum_required(VERSION 3.16)
project(upmi_examples C CXX)

find_package(upmi 0.1 REQUIRED)

add_executable(ring ring.c)
target_link_libraries(ring upmi::upmi)

add_executable(mesh mesh.cpp)
target_compile_features(mesh PRIVATE cxx_std_17)
target_link_libraries(mesh upmi::upmi_static)

if(TARGET upmi::server)  # A client-only build has no server.
  add_executable(launcher launcher.c)
  target_link_libraries(launcher upmi::server)
endif()
