// Reads a process's memory, whether the process lives or has left a core file.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <optional>

namespace upmi::look::stacks {

using Word = std::uint64_t;

// Gives the word at an address of the process, if it can be read.
using ReadWord = std::function<std::optional<Word>(Word address)>;

// `memory` is /proc/PID/mem, or -1.
inline ReadWord reader_of(int memory) {
  return [memory](Word address) {
    Word word = 0;
    const ssize_t size = pread(memory, &word, sizeof word, static_cast<off_t>(address));
    return size == sizeof word ? std::optional(word) : std::nullopt;
  };
}

}  // namespace upmi::look::stacks
