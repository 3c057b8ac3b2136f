// upmi-broker, which only the upmi command runs: see entry.hpp.

#include <malloc.h>
#include <upmi/upmi.hpp>

#include <utility>

#include "cli/entry.hpp"
#include "cli/request.hpp"
#include "libupmi/base/errors.hpp"
#include "libupmi/base/launch.hpp"
#include "libupmi/base/text.hpp"
#include "server/broker/boot/boot.hpp"

namespace upmi::cli {
namespace {

// Other brokers may have got further, and would wait for this broker. Returns if there are none.
void abort_other_brokers(int status, const std::exception& error) {
  const auto launch = advertised_launch();
  if (launch && launch->has_several_ranks()) abort_job(status, explain(error));
}

int run_broker(Arguments arguments) {
  rule_out_mpi();
  Request request;
  try {
    request = parse_broker(arguments);
  } catch (const UsageError& error) {
    abort_other_brokers(usage_status, error);
    throw;
  }
  if (request.placed) return broker::run_remote();
  std::string notices;
  for (const std::string& notice : request.notices) append(notices, "upmi: ", notice, '\n');
  try {
    return broker::run_under_launcher(request.tree, std::move(request.spec), request.dry_run,
                                      notices);
  } catch (const Error& error) {
    abort_other_brokers(1, error);
    throw;
  }
}

int run_upmi_broker(std::string_view /*program*/, Arguments arguments) {
  if (!arguments.empty() && arguments[0] == "broker") return run_broker(arguments.subspan(1));
  if (arguments.size() > 1 && arguments[0] == "start") {
    auto [cluster, spec, tree] = receive_handover(arguments[1]);
    return broker::run_root(tree, std::move(cluster), std::move(spec));
  }
  throw UsageError("upmi-broker is a part of the upmi command; run upmi broker");
}

}  // namespace
}  // namespace upmi::cli

int main(int argc, char** argv) {
  // A heap for each of ZeroMQ's threads takes longer to map than a short job takes to use it.
  mallopt(M_ARENA_MAX, 1);
  return upmi::cli::run_main(argc, argv, upmi::cli::run_upmi_broker);
}
