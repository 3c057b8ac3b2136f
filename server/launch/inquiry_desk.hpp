// A job's end of the socket of inquiry.hpp: admits the job's owner and root, and nobody else.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "server/io/stream.hpp"
#include "server/launch/inquiry.hpp"

namespace upmi::launch {

// Owns the listening socket and the connections of the visitors. It knows no answer itself: the
// root's InquiryService and each other broker's InquiryRelay have one. It is used only on the
// loop's thread, and never waits for a visitor.
class InquiryDesk {
 public:
  // The owner answers with reply(), at once or later.
  using Ask = std::function<void(std::uint32_t visitor, Question)>;

  // A job runs all the same if it gets no socket.
  InquiryDesk(io::Loop& loop, const JobAddress& address, Ask ask);

  // Does nothing if the visitor has left.
  void reply(std::uint32_t visitor, const Answer& answer);

 private:
  struct Visitor {
    io::Stream stream;
    bool has_asked = false;
  };

  void admit();
  void serve();
  void serve(std::uint32_t token, Visitor& visitor);

  io::Loop& loop_;
  Ask ask_;
  Descriptor listener_;
  std::optional<io::Poll> arrivals_;
  std::optional<io::Timer> pause_;
  std::optional<io::WatchSet> watched_;
  std::map<std::uint32_t, Visitor> visitors_;
  std::uint32_t tokens_ = 0;
};

}  // namespace upmi::launch
