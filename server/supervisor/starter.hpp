// Starts this host's ranks: the job's own, and then those of each spawn.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "server/io/worker.hpp"
#include "server/pmix/gate.hpp"
#include "server/supervisor/bindings.hpp"
#include "server/supervisor/linux_platform.hpp"
#include "server/supervisor/rank_launcher.hpp"
#include "server/supervisor/rank_output.hpp"
#include "server/supervisor/rank_sockets.hpp"

namespace upmi::supervisor {

// Owns the queue of namespaces that have yet to start, the worker that starts them, and what is set
// up for a host's first rank: the launcher, and the gate for PMIx. Used on the loop's thread.
//
// The worker starts a namespace's ranks batch by batch, and may block for good at any point.
// Meanwhile catch_up() hands over the ranks that have started. If the job ends first, the rest of
// the batch is cancelled, and the engine never hears of those processes.
class Starter final : pmix::Owner {
 public:
  struct Setup {
    io::Loop& loop;
    const Job& job;
    engine::Engine& engine;
    LinuxPlatform& platform;
    RankSockets& sockets;
    RankOutput& output;
    std::string directory;  // These three are as in RankLauncher::Setup.
    output::PatternFacts facts;
    RankInputs inputs;
    bool names_host = false;  // In errors.
    // Wraps all that the loop calls here, as Supervisor::tell() does.
    std::function<void(const std::function<void()>&)> tell;
    std::function<void(RankStart&)> on_started;
    std::function<void()> on_batch_over;
  };

  explicit Starter(Setup setup);
  ~Starter() override;

  // Queues a namespace, and later answers with Engine::launched() or Fact::start_failed. The job's
  // own namespace is queued in any case before the first spawn.
  void add(int nspace);
  // Starts no more of its ranks, and kills those that have not been handed over.
  void cancel(int nspace);
  void forget(int nspace);
  void check_library(const engine::CheckLibrary& check);
  // For Ctrl-Z.
  void set_suspended(bool suspended);

  // Hands over the ranks that have started, or cancels all starts if the job is ending. Call it
  // before anything that a new rank may have caused, such as an exit or a connection.
  void catch_up();
  // For a child that is not known as a rank. Under an emulator it may yet turn out to be one, and
  // whoever gets the rank then asks for its exit.
  void note_exit(int pid, const Exit& exit);
  std::optional<Exit> take_early_exit(int pid);

  // Whether the worker may have children, or ends of the ranks' pipes.
  bool is_cloning() const { return batch_ && batch_->is_cloning; }
  // Whether the current batch has taken noticeably long.
  bool is_slow() const;
  bool any_here() const { return launcher_ != nullptr; }
  pmix::Gate* gate() const { return gate_.get(); }
  // As in error_files.hpp. Empty if the ranks have no such files.
  const std::string& error_folder() const { return error_folder_; }

 private:
  struct Queued {
    std::shared_ptr<LocalNamespace> local;
    bool needs_libpmix = false;  // Before its first batch.
    int started = 0;
  };

  std::shared_ptr<LocalNamespace> describe_share(const engine::Namespace& nspace);
  void open_gate();
  void make_error_folder();
  void go_on();
  void start_libpmix(const std::shared_ptr<LocalNamespace>& local);
  void start_batch(const Queued& queued);
  void finish_batch(std::optional<std::string> awaited_file);
  template <class Task, class OnDone>
  void delegate(Task task, OnDone on_done);
  void give_up(int nspace, const std::exception& error);
  void check_progress();

  std::vector<std::vector<int>> cpus_of(int nspace) const override;
  bool is_oversubscribed() const override;
  bool can_serve(const std::string& library) const override;
  void clean(process::Environment& variables) const override;
  void print(const RankId& rank, bool to_stdout, std::string_view text) override;
  void say(std::string_view text) override { setup_.output.say(text); }

  Setup setup_;
  engine::Engine& engine_ = setup_.engine;
  Bindings bindings_{engine_};
  std::shared_ptr<RankLauncher> launcher_;
  std::unique_ptr<pmix::Gate> gate_;
  std::string error_folder_;
  bool has_added_job_ = false;
  bool is_suspended_ = false;

  std::deque<Queued> queue_;  // The worker is busy with the first, or with a cancelled one.
  std::shared_ptr<Batch> batch_;
  std::vector<RankStart*> unclaimed_;  // Those of the batch that have not been handed over.
  std::map<int, Exit> early_exits_;
  int batch_size_ = 16;

  Duration last_progress_{};
  std::optional<std::string> awaited_file_;
  io::Timer progress_check_;
  io::Worker worker_;
};

}  // namespace upmi::supervisor
