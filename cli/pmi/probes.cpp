#include "cli/pmi/probes.hpp"

#include <algorithm>

#include "libupmi/base/system.hpp"
#include "libupmi/base/text.hpp"

namespace upmi::cli::pmi {
namespace {

using Clock = std::chrono::steady_clock;

template <class... Pieces>
void print_line(const Pieces&... pieces) {
  print(concat(pieces..., '\n'));
}

std::string counted(int count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

void report(const Client& pmi, const std::string& work, Clock::time_point start) {
  if (pmi.rank() != 0) return;
  const auto taken = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
  print_line(work, " among ", counted(pmi.size(), "rank"), " through the method ", pmi.method(),
             " took ", format_duration(taken));
}

// Binary, and different for each rank, round and position.
class Card {
 public:
  explicit Card(int size) : size_(static_cast<std::size_t>(size)), words_(size_ / 8 + 1) {}

  std::string_view of(int rank, int round) {
    constexpr std::uint64_t odd = 0x9e3779b97f4a7c15;
    std::uint64_t state = (std::uint64_t{1} * round << 32) + rank + round;
#pragma GCC unroll 8
    for (std::uint64_t& word : words_) word = state += odd;
    return {reinterpret_cast<const char*>(words_.data()), size_};
  }

 private:
  std::size_t size_;
  std::vector<std::uint64_t> words_;
};

}  // namespace

void barrier(Client& pmi, const Request& request) {
  if (request.aborting_rank == pmi.rank()) pmi.abort(1, "as --abort asked");
  const auto start = Clock::now();
  for (int round = 0; round < request.count; ++round) pmi.barrier();
  report(pmi, counted(request.count, "barrier"), start);
}

void exchange(Client& pmi, const Request& request) {
  const std::string key = "card";
  const int ranks = pmi.size();
  Card card(request.size);
  std::string got(static_cast<std::size_t>(request.size), '\0');
  const auto start = Clock::now();
  for (int round = 0; round < request.count; ++round) {
    pmi.put(key, card.of(pmi.rank(), round));
    pmi.barrier();
    for (int rank = 0; rank < ranks; ++rank) {
      if (pmi.get_into(rank, key, got.data(), got.size()) != got.size() ||
          got != card.of(rank, round)) {
        throw std::runtime_error(
            concat("the value of rank ", rank, " arrived wrong in exchange ", round + 1));
      }
    }
  }
  report(pmi, concat(counted(request.count, "exchange"), " of ", counted(request.size, "byte")),
         start);
}

void get(Client& pmi, const Request& request) {
  const auto& readers = request.readers;
  if (readers && !readers->contains(pmi.rank())) return;
  for (const std::string_view key : request.keys) {
    const auto value = pmi.get_raw(std::string(key));
    if (!value) throw std::runtime_error(concat("the launcher has no key ", quote(key)));
    print_line(request.names_readers ? concat(pmi.rank(), ": ") : "", *value);
  }
}

void info(Client& pmi, const Request& /*request*/) {
  const Locality here = pmi.locality();
  print_line("rank=", pmi.rank(), " size=", pmi.size(), " method=", pmi.method(),
             " node=", here.node, " nodes=", here.node_count, " local_rank=", here.local_rank,
             " local_size=", here.local_size, " host=", printable(host_name()),
             " job=", printable(pmi.job_name()));
}

void list_methods(const Options& options) {
  const auto padded = [](std::string text) {
    text.resize(std::max<std::size_t>(text.size() + 1, 10), ' ');
    return text;
  };
  constexpr const char* words[] = {"chosen", "usable", "unusable"};
  std::string table;
  for (const Method& method : methods(options)) {
    append(table, table.empty() ? "" : "\n", padded(method.name), padded(words[method.prospect]),
           method.reason);
  }
  print_line(table);
}

}  // namespace upmi::cli::pmi
