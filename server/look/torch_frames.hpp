// What the frames of PyTorch's libraries mean. The names are those of PyTorch 1.13 to 2.13.
//
// A script's collective only queues work. A worker thread of Gloo carries the work out, and sleeps
// whenever it needs a peer. Gloo's event loop moves the bytes, and wakes the worker. With NCCL the
// GPU does all that, and no stack shows whether the GPU waits for a peer or computes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/look/messages.hpp"

namespace upmi::look {

constexpr std::string_view torch_receive = "torch.distributed.recv";

struct TorchCall {
  std::string_view name;
  // The index of the interpreter's frame. PyTorch's timeouts are C++ exceptions, so a call may
  // never return to any frame further in.
  std::size_t caller = 0;
  bool uses_store = false;  // It reads the store for the script, and not for a rendezvous.
};

// The blocking function of torch.distributed that Python has called. A future can stand for
// anything, so the wait for one counts only if `gloo_awaits_peer`, in another thread.
std::optional<TorchCall> read_torch_call(const Stack& stack, bool gloo_awaits_peer);

// What a thread does, going by its innermost frame outside the system's libraries.
enum class TorchRole : std::uint8_t {
  none,
  awaits_peer,   // For a message of Gloo, or for a peer's part in a rendezvous.
  awaits_store,  // For a key, which anybody who can reach the store may set.
  polls,         // Gloo's event loop, between events. It wakes every 10 ms.
  helps,         // Any other thread that PyTorch has started, while it runs no code of the script.
};

TorchRole torch_role(const Stack& stack);

// As the watchdog thread of each NCCL process group does.
bool serves_nccl(const Stack& stack);

}  // namespace upmi::look
