#pragma once

#include <string>
#include <tuple>

namespace upmi {

// Something that the user should know. Of all hosts' remarks on one topic, the first is shown.
struct Remark {
  std::string topic;
  std::string text;

  auto fields() { return std::tie(topic, text); }
};

}  // namespace upmi
