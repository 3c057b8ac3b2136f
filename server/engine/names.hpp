// The job's published names: MPI_Publish_name, and how Open MPI's two sides of a connection meet.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/engine/questions.hpp"

namespace upmi::engine {

class Names {
 public:
  Answer publish(const Request& request, const Publish& wanted);
  // Nothing, while the lookup has to wait.
  std::optional<Answer> look_up(const Request& request, const Lookup& wanted);
  Answer unpublish(const Request& request, const Unpublish& wanted);
  void namespace_finished(int nspace);

 private:
  struct Entry {
    Name name;
    Persistence persistence = Persistence::job;
  };
  using Entries = std::multimap<std::string, Entry>;  // The oldest of a key comes first.

  Entries::iterator erase(Entries::iterator entry);
  template <class Predicate>
  void erase_if(const Predicate& unwanted);

  Entries entries_;
  std::size_t bytes_ = 0;
};

}  // namespace upmi::engine
