// Each target takes any bytes, and aborts if a parser breaks one of its promises.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace upmi::fuzz {

void pmi1(std::string_view input);
void pmi2(std::string_view input);
void fast(std::string_view input);
void pmix(std::string_view input);
void segment(std::string_view input);
void mapping(std::string_view input);
void value(std::string_view input);
void hosts(std::string_view input);
void elf(std::string_view input);
void tree(std::string_view input);

struct Target {
  std::string_view name;  // Also that of its folder in corpus/.
  void (*run)(std::string_view input);
};

constexpr Target targets[] = {
    {"pmi1", pmi1},   {"pmi2", pmi2},   {"fast", fast}, {"segment", segment}, {"mapping", mapping},
    {"value", value}, {"hosts", hosts}, {"elf", elf},   {"tree", tree},       {"pmix", pmix},
};

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

inline bool is_printable(std::string_view text) {
  return std::none_of(text.begin(), text.end(),
                      [](unsigned char letter) { return letter < ' ' || letter == 0x7f; });
}

}  // namespace upmi::fuzz
