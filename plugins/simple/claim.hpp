// The right to speak on this process's one connection to its launcher.
#pragma once

#include <upmi/plugin.h>

#include "libupmi/base/system.hpp"

namespace upmi::plugins::simple {

// An inherited socket stays open for the next claim. Closing it would also make Hydra kill the
// process before it could say what went wrong.
class Claim {
 public:
  enum class Condition {
    fresh,        // ready for an init
    unfinalized,  // ready for a finalize, and then an init
    spent,        // the launcher takes no further init
    broken,       // a reply may still be on its way
  };

  // Throws UPMI_ESTATE if another client holds the socket, or has left it unusable.
  explicit Claim(upmi_deadline deadline);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  int socket() const { return socket_; }
  bool is_inherited() const { return !connected_; }

  // As the last holder left the socket, and as the next will find it.
  Condition condition() const { return condition_; }
  void set_condition(Condition condition) { condition_ = condition; }

 private:
  Descriptor connected_;
  int socket_ = -1;
  Condition condition_ = Condition::fresh;
};

}  // namespace upmi::plugins::simple
