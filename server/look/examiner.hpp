// Carries out one host's looks, one after the other. It blocks, but only until a deadline.
#pragma once

#include <atomic>
#include <map>
#include <memory>

#include "server/engine/actions.hpp"
#include "server/look/helper.hpp"

namespace upmi::look {

class Examiner {
 public:
  Examiner(std::string host_name, std::atomic<int>& helper_pid)
      : host_(std::move(host_name)), helper_(helper_pid) {}

  engine::StackReport look(const engine::SampleStacks& order);
  // After each look, once its sighting is on its way.
  void let_go();
  Whereabouts locate(Whereabouts where, Deadline asked_at);
  // Gives back the helper's memory.
  void rest() { helper_.stop(); }

 private:
  struct Subject;
  struct Schedule {
    Deadline sampled_by;
    Deadline unwound_by;
    Deadline held_until;
    bool passive = false;
  };
  using Subjects = std::vector<std::shared_ptr<Subject>>;

  // As side_by_side(). Returns those that are done, and abandons the others.
  Subjects for_each(const Subjects& subjects, std::function<void(Subject&)> work,
                    Deadline deadline);
  Subjects choose(const engine::SampleStacks& order);
  // Returns those that have answered. Leaves `trouble` if their stacks could not be made.
  Subjects take_stacks(Subjects subjects, const Schedule& schedule, std::string& trouble);
  void unwind(const Subjects& subjects, Deadline deadline);
  engine::CallTimes time_calls(const Subjects& subjects, const engine::StackQuery& look,
                               Deadline deadline);
  Whereabouts list_places(const Subjects& subjects, const View& view, Deadline deadline);
  std::map<int, PythonStacks> ask_python(const Subjects& subjects, Deadline deadline);
  std::string name_of(const RankId& rank) const;

  std::string host_;
  Helper helper_;
  std::map<RankId, std::shared_ptr<Subject>> subjects_;
  std::map<RankId, std::weak_ptr<Subject>> abandoned_;
  Subjects held_;
  Deadline debuggers_welcome_until_{};
};

}  // namespace upmi::look
