#pragma once

#include <string>

namespace upmi {

// Something that the user should know. Of all hosts' remarks on one topic, the first is shown.
struct Remark {
  std::string topic;
  std::string text;
};

}  // namespace upmi
