// Which host runs which ranks, as spare hosts take the place of others.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/job/cluster.hpp"
#include "server/job/verdict.hpp"

namespace upmi::recovery {

// A host that the job can no longer use.
struct Dropout {
  int host = 0;      // Its number in the current lineup.
  std::string what;  // Completes a sentence about the host: "was lost".
  CauseKind kind = CauseKind::host_lost;
};

// What Lineup::settle() has done.
struct Substitutions {
  std::vector<std::string> notes;  // For the user, one for each host that has left the lineup.
  std::optional<Cause> shortage;   // Set if some ranks have no host, so the job cannot run.
};

// A list of *seats*, each of which has a host and the ranks that the job's first placement gave it.
// The host in a seat without ranks is a *spare*. A spare moves into the seat of the host that it
// replaces, so all ranks keep their numbers and their neighbours.
//
// Hosts are numbered as in a Placement. The numbers change only in settle().
class Lineup {
 public:
  // `hosts` are numbered from 1, since host 0 is the launcher and has no ranks.
  static Lineup with_spares(const std::vector<Host>& hosts, const Job& job);
  // For a launch that cannot change its hosts. Every dropout is then a shortage.
  static Lineup fixed(const Job& job);

  void drop(Dropout dropout);
  // Call after each failed attempt. `label` is empty if no host is to blame.
  void blame(std::string_view label);
  // Replaces the hosts that have dropped out, and a host that has had the blame twice in a row.
  Substitutions settle();

  std::vector<Host> hosts() const;
  // Gives the job that the lineup was made from the current host numbers.
  Job renumber(Job job) const;

 private:
  struct Member {
    Host host;
    int slots = 0;  // As in Job::slots.
  };
  struct Seat {
    Member member;
    int first_number = 0;
    int ranks = 0;
    int slots = 0;  // Those of its first host.
    bool is_needed = false;
    std::optional<Dropout> dropout;

    bool suits(const Member& other) const;
  };

  std::optional<Member> take_spare(const Seat& seat);
  std::optional<Member> take_from_bench(const Seat& seat);
  Cause shortage_in(const Seat& seat, const Dropout& dropout) const;

  int first_host_ = 0;
  std::vector<Seat> seats_;
  // Hosts that were replaced for having the blame. They come back only if no spare is left for a
  // host that has dropped out.
  std::vector<Member> bench_;
  std::string blamed_;
  int times_blamed_ = 0;  // In a row.
};

}  // namespace upmi::recovery
