#include "server/look/torch_frames.hpp"

#include <algorithm>
#include <span>

#include "libupmi/base/text.hpp"
#include "server/look/calls.hpp"

namespace upmi::look {
namespace {

using Entries = std::span<const Stack::Entry>;

struct BlockingFunction {
  std::string_view prefix;
  std::string_view call;
};

constexpr std::string_view collective = "torch.distributed collective";
constexpr std::string_view rendezvous = "torch.distributed rendezvous";
constexpr std::string_view store_wait = "torch.distributed store wait";
constexpr std::string_view shutdown = "torch.distributed.destroy_process_group";

constexpr BlockingFunction blocking_functions[] = {
    {"c10d::Work::wait(", collective},
    {"c10d::FutureWrappingWork::wait(", collective},
    {"c10d::wait_tensor(", collective},
    {"c10d::ProcessGroupGloo::RecvWork::wait(", torch_receive},
    {"c10d::ProcessGroupGloo::SendWork::wait(", "torch.distributed.send"},
    {"c10d::ProcessGroupGloo::monitoredBarrier(", "torch.distributed.monitored_barrier"},
    {"c10d::verify_params_across_processes(", "DistributedDataParallel constructor"},
    {"c10d::broadcast_coalesced(", "DistributedDataParallel broadcast"},
    {"c10d::Reducer::rebuild_buckets(", "DistributedDataParallel forward pass"},
    {"c10d::Reducer::finalize_backward(", "DistributedDataParallel backward pass"},
    {"c10d::TCPStore::TCPStore(", rendezvous},
    {"c10d::ProcessGroupGloo::ProcessGroupGloo(", rendezvous},
    {"gloo::rendezvous::Context::connectFullMesh(", rendezvous},
    {"c10d::TCPStore::doWait(", store_wait},
    {"c10d::FileStore::get(", store_wait},
    {"c10d::FileStore::wait(", store_wait},
    // NCCL blocks the host while it connects, in a barrier, and if it is told to wait there. These
    // names come from the sources of PyTorch and NCCL, and have not been seen in a running job.
    {"c10d::ProcessGroupNCCL::WorkNCCL::wait(", collective},
    {"c10d::ProcessGroupNCCL::WorkNCCL::synchronize", collective},
    {"c10d::ProcessGroupNCCL::getNCCLComm(", rendezvous},
    {"c10d::ProcessGroupNCCL::initNCCLComm(", rendezvous},
    {"c10d::ProcessGroupNCCL::broadcastUniqueNCCLID(", rendezvous},
    {"c10d::NCCLComm::waitReady(", rendezvous},
    {"c10d::ProcessGroupNCCL::waitForPendingWorks(", collective},
    {"c10d::ProcessGroupNCCL::shutdown(", shutdown},
    {"ncclCommInitRank", rendezvous},
    {"ncclCommSplit", rendezvous},
    {"ncclGroupEnd", collective},
    {"ncclCommFinalize", shutdown},
    {"ncclCommDestroy", shutdown},
};

bool is_torch(const StackFrame& frame) {
  return starts_with_any(file_name(frame), {"libtorch_", "libc10", "libgloo"});
}

std::string_view call_of(const StackFrame& frame) {
  if (!is_torch(frame) && !is_gpu_driver(frame)) return {};
  std::string_view function = frame.function;
  // Each function of NCCL has a second name, for profilers.
  if (function.starts_with("pnccl")) function.remove_prefix(1);
  const auto* found = std::ranges::find_if(
      blocking_functions, [&](const auto& each) { return function.starts_with(each.prefix); });
  return found == std::end(blocking_functions) ? std::string_view() : found->call;
}

// The first frame that is not the system's, and all frames outside it.
Entries without_system_call(Entries entries) {
  return {std::ranges::find_if_not(entries, is_system, &Stack::Entry::frame), entries.end()};
}

// `native` is all that Python has called. A stripped libtorch_python has no name for Future.wait.
bool awaits_future(Entries native) {
  const Entries of_torch = without_system_call(native);
  if (of_torch.empty() || of_torch.size() == native.size()) return false;
  const StackFrame& waiter = of_torch.front().frame;
  const StackFrame& wait = native[native.size() - of_torch.size() - 1].frame;
  const auto is_binding = [](const Stack::Entry& entry) {
    return file_name(entry.frame).starts_with("libtorch_python") &&
           !contains_any(entry.frame.function, {"Engine"});
  };
  const bool may_be_future =
      waiter.function.empty()
          ? is_binding(of_torch.front())
          : contains_any(waiter.function, {"Future::wait", "FutureWrapper::wait"});
  return may_be_future && contains_any(wait.function, {"cond_wait", "condition_variable::wait"}) &&
         std::ranges::all_of(of_torch.subspan(1), is_binding);
}

bool has_function(Entries entries, std::string_view prefix) {
  return std::ranges::any_of(
      entries, [&](const Stack::Entry& entry) { return entry.frame.function.starts_with(prefix); });
}

}  // namespace

std::optional<TorchCall> read_torch_call(const Stack& stack, bool gloo_awaits_peer) {
  const auto python = std::ranges::find_if(stack.entries, is_python, &Stack::Entry::frame);
  if (python == stack.entries.end()) return std::nullopt;
  const Entries native(stack.entries.begin(), python);
  // One such function calls another, and the outermost says most.
  std::string_view name;
  for (const Stack::Entry& entry : native) {
    if (const std::string_view call = call_of(entry.frame); !call.empty()) name = call;
  }
  if (name.empty() && gloo_awaits_peer && awaits_future(native)) name = collective;
  if (name.empty()) return std::nullopt;
  return TorchCall{name, native.size(), name == store_wait};
}

TorchRole torch_role(const Stack& stack) {
  const Entries entries = without_system_call(stack.entries);
  if (entries.empty() || !is_torch(entries.front().frame)) return TorchRole::none;
  const std::string_view function = entries.front().frame.function;
  if (starts_with_any(function, {"gloo::transport::tcp::UnboundBuffer::waitRecv(",
                                 "gloo::transport::tcp::UnboundBuffer::waitSend("})) {
    return TorchRole::awaits_peer;
  }
  if (starts_with_any(function,
                      {"c10d::TCPStore::doWait(", "c10d::detail::SocketImpl::waitForInput("})) {
    return has_function(entries, "gloo::rendezvous::") ? TorchRole::awaits_peer
                                                       : TorchRole::awaits_store;
  }
  if (function.starts_with("gloo::transport::tcp::Loop::run(")) return TorchRole::polls;
  const bool only_torch = std::ranges::all_of(entries, [](const Stack::Entry& entry) {
    return is_torch(entry.frame) || is_system(entry.frame);
  });
  return only_torch ? TorchRole::helps : TorchRole::none;
}

bool serves_nccl(const Stack& stack) {
  return has_function(stack.entries, "c10d::ProcessGroupNCCL::");
}

}  // namespace upmi::look
