#pragma once

#include <chrono>

namespace upmi {

using Duration = std::chrono::microseconds;

}  // namespace upmi
