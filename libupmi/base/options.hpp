// Option structures start with their size, so that a caller's may be older or newer than ours.
#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

#include "libupmi/base/failure.hpp"

namespace upmi {

template <class Options>
bool has_plausible_size(const Options& given, std::size_t smallest) {
  constexpr std::size_t largest = 4096;
  return given.size >= smallest && given.size <= largest;
}

// `options`, with what the caller's structure holds laid over it.
template <class Options>
Options overlay(Options options, const Options& given, const char* library) {
  const std::string_view bytes(reinterpret_cast<const char*>(&given), given.size);
  if (bytes.find_first_not_of('\0', sizeof options) != std::string_view::npos) {
    throw Failure(UPMI_EINVAL, "an option is newer than this ", library, ", " UPMI_RELEASE);
  }
  std::memcpy(&options, &given, std::min(given.size, sizeof options));
  return options;
}

}  // namespace upmi
