// Which file each address of a rank's code comes from.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/look/stacks/module.hpp"

namespace upmi::look::stacks {

class Modules {
 public:
  // `identity` is the same for all mappings of one file. `open` is called only for the first.
  template <class Open>
  Module* find(const std::string& identity, const std::string& path, const Open& open) {
    std::shared_ptr<Module>& known = by_identity_[identity];
    if (!known) known = Module::open(path, open());
    return known.get();
  }
  // For a frame that may come from another host. Null unless this host has the same file.
  Module* find(const StackFrame& frame);

 private:
  std::map<std::string, std::shared_ptr<Module>> by_identity_;
};

class AddressSpace {
 public:
  struct Spot {
    Module* module = nullptr;
    std::uint64_t address = 0;  // The module's own.
    bool in_program = false;
  };

  AddressSpace(int pid, Modules& modules);
  // Of a process that is gone. `maps` is in the format of /proc/PID/maps.
  AddressSpace(std::string maps, std::string program, Modules& modules);

  Spot find(std::uint64_t address);

 private:
  struct Mapping {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::string_view line;
    std::optional<Module*> module;
    std::uint64_t offset = 0;
    bool in_program = false;
  };

  void list_mappings();
  void open(Mapping& mapping);

  std::string folder_;  // Empty if the process is gone.
  Modules& modules_;
  std::string program_;
  std::string maps_;
  std::vector<Mapping> mappings_;
};

}  // namespace upmi::look::stacks
