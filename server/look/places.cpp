#include "server/look/places.hpp"

#include <algorithm>

#include "libupmi/base/text.hpp"
#include "server/look/calls.hpp"
#include "server/look/torch_frames.hpp"

namespace upmi::look {
namespace {

// More frames would tell more places apart, and fewer would make less to read.
constexpr std::size_t frames_in_brief = 8;
constexpr std::size_t frames_in_whole = 64;

bool has_program_frames(const ThreadSample& thread, const Call& call) {
  return call.caller < thread.stack.entries.size();
}

// What called main() or a thread's function is the same everywhere.
void drop_start_up(const ThreadSample& thread, std::vector<StackFrame>& frames) {
  if (!thread.stack.complete || frames.size() < 2) return;
  if (thread.is_main()) frames.pop_back();
  while (frames.size() > 1 && is_system(frames.back())) frames.pop_back();
}

// After an uncaught exception, mpi4py calls MPI_Finalize when no script runs any more.
bool runs_script(const ThreadSample& thread) {
  return std::ranges::any_of(thread.stack.entries, [](const Stack::Entry& entry) {
    return is_python(entry.frame) && contains_any(entry.frame.function, {"PyEval_Eval"});
  });
}

void put_in_python(const ThreadSample& thread, const PythonStacks& python, bool whole,
                   std::vector<StackFrame>& frames) {
  const auto interpreter = std::ranges::find_if(frames, is_python);
  const auto own = std::ranges::find_if(python.by_thread, [&](const auto& each) {
    return each.first == thread.id.tid && !each.second.empty();
  });
  if (interpreter == frames.end() || (whole && own == python.by_thread.end())) return;
  frames.erase(interpreter, frames.end());
  if (own == python.by_thread.end()) {
    return frames.push_back(
        {.function = runs_script(thread) ? "Python" : "Python, outside its script"});
  }
  frames.insert(frames.end(), own->second.begin(), own->second.end());
}

bool is_torchs_python(const StackFrame& frame) {
  return frame.module.empty() && contains_any(frame.file, {"/torch/"}) &&
         (!frame.in_program || contains_any(frame.file, {"/torch/distributed/"}));
}

// Shows a call of torch.distributed as the script has written it.
void hide_torchs_python(Place& place, bool whole) {
  const auto script = std::ranges::find_if_not(place.frames, is_torchs_python);
  for (auto frame = place.frames.begin(); frame != script; ++frame) {
    // Decorators and helpers lie in other files, or have names that begin with "_".
    if (frame->file.ends_with("/distributed_c10d.py") && !frame->function.starts_with('_'))
      place.call = "torch.distributed." + frame->function;
  }
  if (!whole && script != place.frames.end()) place.frames.erase(place.frames.begin(), script);
}

// Whether PyTorch has started the thread, and the thread only waits.
bool is_idle_in_torch(const ThreadSample& thread) {
  const TorchRole role = torch_role(thread.stack);
  if (role == TorchRole::none || runs_script(thread)) return false;
  return role != TorchRole::helps || thread.activity == Activity::sleeping;
}

// The first frame of the program's own is kept, however deep in a library the thread is.
void shorten(std::vector<StackFrame>& frames, std::size_t most) {
  if (frames.size() <= most) return;
  const auto own = std::ranges::find_if(frames, &StackFrame::in_program);
  if (own != frames.end() && own - frames.begin() >= static_cast<std::ptrdiff_t>(most)) {
    frames[most - 1] = *own;
  }
  frames.resize(most);
}

Place place_of(Place place, const ThreadSample& thread, const Call& call,
               const PythonStacks& python, bool whole) {
  const bool waits = thread.runs_or_sleeps() && call.kind != Call::Kind::none;
  place.activity = waits ? Activity::waiting : thread.activity;
  place.other_thread = !thread.is_main();
  place.call = call.name;
  const bool has_caller = has_program_frames(thread, call);
  for (std::size_t i = has_caller ? call.caller : 0; i < thread.stack.entries.size(); ++i) {
    place.frames.push_back(thread.stack.entries[i].frame);
  }
  if (!has_caller) {
    const auto library = std::ranges::find_if_not(place.frames, is_system);
    if (library != place.frames.begin() && library != place.frames.end()) {
      place.call = plain_name(*(library - 1));
      place.frames.erase(place.frames.begin(), library);
    }
  }
  drop_start_up(thread, place.frames);
  if (thread.works_in_kernel) place.call = "the kernel";
  put_in_python(thread, python, whole, place.frames);
  if (call.is_of_torch()) hide_torchs_python(place, whole);
  shorten(place.frames, whole ? frames_in_whole : frames_in_brief);
  return place;
}

// The main thread, or once that has exited, the oldest that runs the program's code.
const ThreadSample* leading_thread(const std::vector<ThreadSample>& threads) {
  const auto found = std::ranges::find_if(threads, [](const ThreadSample& thread) {
    return thread.is_main() || has_program_frames(thread, read_call(thread.stack));
  });
  return found == threads.end() ? threads.data() : &*found;
}

}  // namespace

bool runs_python(const std::vector<ThreadSample>& threads) {
  return std::ranges::any_of(threads, runs_script);
}

std::vector<Place> places_of(const Place& rank, const std::vector<ThreadSample>& threads,
                             const PythonStacks& python, const View& view,
                             const std::string& wait) {
  const ThreadSample* leader = leading_thread(threads);
  std::vector<Place> places;
  // Unless all are wanted: the main thread, those in a call, and the first that the main thread may
  // be waiting for.
  bool shows_work = false;
  const bool gloo_waits = gloo_awaits_peer(threads);
  for (const ThreadSample& thread : threads) {
    const Call call = read_call(thread.stack, gloo_waits);
    const bool in_call = call.kind != Call::Kind::none;
    const bool idles =
        thread.idleness == process::Idleness::awaits_sibling || is_idle_in_torch(thread);
    const bool works = !in_call && !idles && has_program_frames(thread, call);
    const bool is_first = &thread == leader;
    if (!view.all_threads && !is_first && !in_call && (!works || shows_work)) continue;
    shows_work |= works;
    Place place = place_of(rank, thread, call, python, view.whole_stacks);
    if (is_first && place.frames.empty() && !wait.empty()) {
      if (place.activity == Activity::running) place.activity = Activity::sleeping;
      place.call = wait;
    }
    places.push_back(std::move(place));
  }
  return places;
}

}  // namespace upmi::look
