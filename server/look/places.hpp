// Turns one rank's threads into the places that the user is shown.
#pragma once

#include <string>
#include <vector>

#include "server/look/sample.hpp"

namespace upmi::look {

bool runs_python(const std::vector<ThreadSample>& threads);

// Each place is a copy of `rank`, filled in. `wait` is as in SampleStacks, and stands in for a
// missing stack.
std::vector<Place> places_of(const Place& rank, const std::vector<ThreadSample>& threads,
                             const PythonStacks& python, const View& view, const std::string& wait);

}  // namespace upmi::look
