// The job's published names (MPI_Publish_name).
#pragma once

#include <map>
#include <string>

#include "server/engine/limits.hpp"
#include "server/engine/messages.hpp"

namespace upmi::engine {

class Names {
 public:
  NameReply serve(const NameRequest& request) {
    NameReply reply{request.host, request.ticket};
    const auto found = ports_.find(request.service);
    if (request.verb != NameVerb::publish) {
      if (found == ports_.end()) {
        reply.error = "service_not_found";
      } else if (request.verb == NameVerb::lookup) {
        reply.port = found->second;
      } else {
        ports_.erase(found);
      }
    } else if (found != ports_.end()) {
      reply.error = "service_already_published";
    } else if (request.service.size() > limits::key || request.port.size() > limits::value) {
      reply.error = "service_or_port_too_long";
    } else if (ports_.size() >= limits::published_names) {
      reply.error = "too_many_names";
    } else {
      ports_.emplace(request.service, request.port);
    }
    return reply;
  }

 private:
  std::map<std::string, std::string> ports_;
};

}  // namespace upmi::engine
