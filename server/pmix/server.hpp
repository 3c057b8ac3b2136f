// The gate's handle on one upmi-pmix-server, the process that runs libpmix's server (host/).
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/io/line_reader.hpp"
#include "server/io/stream.hpp"
#include "server/pmix/context.hpp"
#include "server/pmix/messages.hpp"

namespace upmi::pmix {

// Owns the process, the channel to it, and the pipe of what it prints. A Generation owns the
// Server. Messages are queued, so no call waits for the process.
class Server {
 public:
  // Throws std::runtime_error. The watch set reports `token` when receive() has work.
  Server(const Context& context, std::uint32_t token, const std::optional<OwnLibrary>& own);
  // Closes the channel, which makes the process exit, and leaves the process to ExitingServers.
  ~Server();

  void send(const ToServer& message) { channel_.value().send(io::frame(message)); }
  std::vector<FromServer> receive();
  // Returns the gate's end of a new connection to libpmix.
  Descriptor connect();

  void add_namespace(const engine::Namespace& nspace);
  void note_initialised(int nspace);
  void drop_namespace(int nspace);
  // Whether libpmix has registered every namespace that was added. Requests must wait for that.
  bool is_up_to_date() const { return unconfirmed_namespaces_ == 0; }

  std::uint32_t token() const { return token_; }
  const std::string& version() const { return version_; }  // Known once it is up to date.
  int pid() const { return pid_; }
  void note_exit();  // The process has been reaped.

 private:
  const Context& context_;
  std::uint32_t token_;
  int pid_ = 0;
  std::optional<io::Stream> channel_;
  std::optional<io::LineReader> output_;
  std::set<int> namespaces_;
  int unconfirmed_namespaces_ = 0;
  bool had_client_ = false;
  std::string version_;
};

}  // namespace upmi::pmix
