// One host's embedded PMIx server, as the supervisor sees it. libpmix sits in a module that is
// loaded by start_server() and by nothing else.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/spec.hpp"

namespace upmi::pmix {

struct Event {
  enum class Kind : std::uint8_t {
    connected,
    finalized,
    disconnected,  // Without finalizing.
    aborted,       // With `code`, and the message in `data`.
    // Every rank of this host is in a fence, to which they bring `data`; or one is, and another has
    // finalized.
    fence,
    // Requests about the service named in `data`. Each takes one answer_name().
    publish,  // With `port`.
    lookup,
    unpublish,
  };
  Kind kind;
  int rank = 0;
  int code = 0;
  std::string data;
  std::string port;
};

class Server {
 public:
  // Halts, and removes the server's folder with all that its ranks left there.
  virtual ~Server() = default;

  // What libpmix wants a rank of this host to have, as NAME=VALUE.
  virtual std::vector<std::string> environment(int rank) = 0;
  // The server's folder, in which ranks may keep files too.
  virtual const std::string& directory() const = 0;

  // Readable while events wait. An event is queued before the rank that caused it is answered.
  virtual int descriptor() const = 0;
  virtual std::vector<Event> take_events() = 0;

  // Ends the oldest open fence, with the data of all hosts joined.
  virtual void release_fence(std::string_view data) = 0;

  // Ends that rank's oldest request about a name. Only a lookup needs `port`.
  virtual void answer_name(int rank, bool succeeded, std::string_view port) = 0;

  // Stops serving for good. Call it before killing ranks: one that dies while it connects makes
  // libpmix print errors and corrupt its own memory.
  virtual void halt() = 0;
};

// Throws std::runtime_error, which says what to do.
std::unique_ptr<Server> start_server(const Job& job, int host);

// Removes the files of this user's servers that were killed. start_server() does so too.
void remove_leftovers();

// For the ranks' environment, when there are several and they are offered PMI alone. An Open MPI
// that nobody saw then fails with these words, where it would have run as many one-rank jobs.
constexpr const char* refusal_variable = "PMIX_MCA_gds=upmi-offers-this-job-no-PMIx";

}  // namespace upmi::pmix
