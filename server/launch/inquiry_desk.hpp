// The root's end of inquiry.hpp: answers the job's owner and root, and nobody else.
#pragma once

#include <functional>
#include <map>

#include "server/io/stream.hpp"
#include "server/launch/inquiry.hpp"

namespace upmi::launch {

class InquiryDesk {
 public:
  struct Hooks {
    std::function<JobListing()> listing;
    // `reply` is to be called once, now or later.
    std::function<void(View, std::function<void(WhereAnswer)> reply)> ask_where;
  };

  // A job runs all the same if it gets no socket.
  InquiryDesk(io::Loop& loop, const std::string& job_name, Hooks hooks);

 private:
  struct Visitor {
    io::Stream stream;
    bool has_asked = false;
  };

  void admit();
  void serve();
  void serve(std::uint32_t token, Visitor& visitor);

  io::Loop& loop_;
  Hooks hooks_;
  Descriptor listener_;
  std::optional<io::Poll> arrivals_;
  std::optional<io::Timer> pause_;
  std::optional<io::WatchSet> watched_;
  std::map<std::uint32_t, Visitor> visitors_;
  std::uint32_t tokens_ = 0;
};

}  // namespace upmi::launch
