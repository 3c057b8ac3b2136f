// The main() of every unit test, where Catch2 2 comes without one.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
