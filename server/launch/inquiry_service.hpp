// The root's answers to `upmi jobs` and `upmi where`, on whichever host they were asked.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "server/launch/inquiry_desk.hpp"

namespace upmi::launch {

// Owns the root's desk. The UserSide owns the service for all attempts of a job. That desk and the
// root's InquiryRelay call it, on the loop's thread.
class InquiryService {
 public:
  // Gets nullopt if the job is ending or restarting.
  using TellWhere = std::function<void(std::optional<Whereabouts>)>;

  struct Hooks {
    std::function<JobListing()> listing;
    // Calls its second argument once, now or later, and before the service is destroyed.
    std::function<void(View, TellWhere)> ask_where;
  };

  InquiryService(io::Loop& loop, std::string job_name, Hooks hooks);

  const std::string& job_name() const { return job_name_; }
  // Calls `reply` once, now or before the current run is over.
  void answer(Question question, std::function<void(Answer)> reply);

 private:
  std::string job_name_;
  Hooks hooks_;
  int under_way_ = 0;
  InquiryDesk desk_;
};

}  // namespace upmi::launch
