// The public interface, with no launcher: selection, plugins, arguments and the order of calls.
#include <dlfcn.h>

#include <array>
#include <span>
#include <thread>

#include "t/client/support.hpp"

namespace {

bool is_loaded(const char* library) {
  void* const handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

template <class T>
constexpr bool can_gather = requires(upmi::Client pmi, T& value) {
  pmi.allgather(value);
};
template <class T>
constexpr bool can_broadcast = requires(upmi::Client pmi, T& value) {
  pmi.broadcast(0, value);
};
template <class T>
constexpr bool can_put = requires(upmi::Client pmi, T& value) {
  pmi.put("key", value);
};

}  // namespace

TEMPLATE_TEST_CASE("values and texts are shared", "", int, (std::array<char, 8>), std::string,
                   const char*, const char[8]) {
  STATIC_REQUIRE(can_gather<TestType>);
  STATIC_REQUIRE(can_broadcast<TestType>);
}

TEMPLATE_TEST_CASE("sharing addresses or a char array does not compile", "", int*, std::span<char>,
                   std::initializer_list<int>, std::reference_wrapper<int>,
                   (std::array<std::string_view, 2>), char[8]) {
  STATIC_REQUIRE_FALSE(can_gather<TestType>);
  STATIC_REQUIRE_FALSE(can_broadcast<TestType>);
  STATIC_REQUIRE_FALSE(can_put<TestType>);
}

TEST_CASE("with no launcher the job is one rank, and no library is loaded") {
  const Environment environment;
  upmi::Client pmi;
  CHECK(pmi.method() == "single");
  CHECK(pmi.size() == 1);
  CHECK(pmi.locality().local_ranks == std::vector{0});
  for (const char* library : {"libpmi.so.0", "libpmi2.so.0", "libpmix.so.2"}) {
    CHECK_FALSE(is_loaded(library));
  }
}

TEST_CASE("a batch script's own shell is not a launch") {
  const Environment environment{
      {"SLURM_JOB_ID", "7"}, {"SLURM_NTASKS", "4"}, {"SLURM_PROCID", "0"}};
  CHECK(upmi::Client().method() == "single");
  environment.set("SLURM_STEP_ID", "4294967290");
  environment.set("SLURM_STEP_NUM_TASKS", "4");
  CHECK(upmi::Client().method() == "single");
}

TEST_CASE("a launch of several ranks never becomes a singleton, unless asked to") {
  for (const char* variable : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "UPMI_SIZE", "PMIX_RANK"}) {
    const Environment environment{{variable, "2"}};
    const upmi::Error error = failure_of_init();
    check_failure(error, UPMI_ENOMETHOD, std::string("single: ") + variable + " shows a launch");
    CHECK_THAT(error.what(), Catch::Contains("simple: neither PMI_FD nor PMI_PORT is set"));
    CHECK(upmi::Client({.methods = "single"}).size() == 1);
  }
}

TEST_CASE("one launcher's job of one does not hide another's launch") {
  const Environment environment{{"FLUX_TASK_RANK", "0"}, {"FLUX_JOB_SIZE", "1"}};
  const upmi::Options no_libraries{.methods = "^libpmi,libpmi2"};
  CHECK(upmi::Client(no_libraries).method() == "single");
  SECTION("Slurm's") {
    environment.set("SLURM_STEP_ID", "0");
    environment.set("SLURM_STEP_NUM_TASKS", "2");
  }
  SECTION("Cray's") {
    environment.set("PALS_RANKID", "0");
    environment.set("PALS_LOCAL_SIZE", "4");
  }
  check_failure(failure_of_init(no_libraries), UPMI_ENOMETHOD, "shows a launch of several ranks");
}

TEST_CASE("rank 0 of a launch of unknown size is no singleton") {
  for (const char* variable : {"PALS_RANKID", "ALPS_APP_PE", "PMI_RANK"}) {
    const Environment environment{{variable, "0"}};
    check_failure(failure_of_init(), UPMI_ENOMETHOD, "may have other ranks");
  }
}

TEST_CASE("a bad setting is refused by name") {
  const Environment environment;
  check_failure(failure_of_init({.methods = "simple,,single"}), UPMI_EINVAL, "not a method's name");
  check_failure(failure_of_init({.methods = "../toy"}), UPMI_EINVAL, "not a method's name");
  check_failure(failure_of_init({.methods = "^libmpi"}), UPMI_EINVAL, "cannot leave out");
  check_failure(failure_of_init({.methods = "single:/x"}), UPMI_EINVAL, "takes no path");
  check_failure(failure_of_init({.methods = "^single"}), UPMI_ENOMETHOD, "single: left out");
  environment.set("UPMI_TIMEOUT", "soon");
  check_failure(failure_of_init(), UPMI_EINVAL, "UPMI_TIMEOUT");
  CHECK(upmi::Client({.timeout = upmi::no_timeout}).size() == 1);
  environment.set("UPMI_TIMEOUT", "0");
  check_failure(failure_of_init(), UPMI_EINVAL, "UPMI_TIMEOUT");
  check_failure(failure_of_init({.timeout = {}}), UPMI_ETIMEDOUT, "init has no time");
}

TEST_CASE("options from older and newer headers are told apart by their size") {
  const Environment environment;
  struct {
    upmi_options known = UPMI_OPTIONS_INIT;
    long added = 0;
  } options;
  const auto init = [&](std::size_t size) {
    options.known.size = size;
    upmi_client* client = nullptr;
    const upmi_status status = upmi_init(&options.known, &client, nullptr);
    upmi_destroy(client);
    return status;
  };
  CHECK(init(0) == UPMI_EINVAL);
  CHECK(init(sizeof options) == UPMI_OK);
  options.added = 1;
  CHECK(init(sizeof options) == UPMI_EINVAL);
  options.known.methods = "beyond the size, so never read";
  CHECK(init(sizeof(std::size_t)) == UPMI_OK);
}

TEST_CASE("a plugin with the smallest limits carries everything, and no key twice") {
  const Environment environment{{"UPMI_PLUGIN_PATH", "/nonexistent::" TOY_PLUGINS}};
  std::string trace;
  const auto collect = [](void* out, const char* line) { *static_cast<std::string*>(out) += line; };
  upmi::Client pmi({.methods = "toy", .trace = collect, .trace_context = &trace});
  for (const char letter : {'a', 'b', 'c'}) {
    const std::string value(1000, letter);
    pmi.put("a key", value);
    CHECK(pmi.allgather(value) == std::vector{value});
    pmi.barrier();
    CHECK(pmi.get(0, "a key") == value);
  }
  pmi.put_raw("raw", "unsafe!");
  CHECK(pmi.locality().node_count == 1);
  CHECK_FALSE(pmi.get_raw("raw"));  // As under a launcher whose mapping needs no exchange.
  pmi.barrier();
  CHECK(pmi.get_raw("raw") == "unsafe!");
  CHECK(pmi.job_name() == "toy-job");
  CHECK_THAT(trace, Catch::Contains("the toy opens"));
}

TEST_CASE("a plugin is opened only when tried, and its texts outlive it") {
  const Environment environment{{"UPMI_PLUGIN_PATH", TOY_PLUGINS}};
  const char* const toy = TOY_PLUGINS "/upmi-toy.so";
  {
    const upmi::Client pmi({.methods = "single,toy"});
    CHECK_FALSE(is_loaded(toy));
  }
  const auto methods = upmi::methods({.methods = "absent,toy,single"});
  environment.set("TOY_DECLINES", "1");
  const upmi::Error error = failure_of_init({.methods = std::string("other:") + toy});
  CHECK(upmi::Client({.methods = "toy,single"}).method() == "single");
  REQUIRE_FALSE(is_loaded(toy));

  check_failure(error, UPMI_ENOMETHOD, "other: the toy is not in the mood");
  CHECK(methods.at(0).prospect == UPMI_METHOD_UNUSABLE);
  CHECK(methods.at(1).name == "toy");
  CHECK(methods.at(1).prospect == UPMI_METHOD_CHOSEN);
  CHECK(methods.at(2).prospect == UPMI_METHOD_USABLE);
}

TEST_CASE("a plugin's defect is named") {
  const Environment environment{{"UPMI_PLUGIN_PATH", TOY_PLUGINS}};
  check_failure(failure_of_init({.methods = "future"}), UPMI_ENOMETHOD, "has plugin version 2");
  check_failure(failure_of_init({.methods = "partial"}), UPMI_ENOMETHOD, "the entry \"barrier\"");
  check_failure(failure_of_init({.methods = "tableless"}), UPMI_ENOMETHOD, "is no plugin");
  CHECK(is_loaded(TOY_PLUGINS "/upmi-tableless.so"));  // A foreign library is never unloaded.
  check_failure(failure_of_init({.methods = "absent"}), UPMI_ENOMETHOD, "no plugin upmi-absent.so");
}

TEST_CASE("bad arguments are errors that leave the client usable") {
  const Environment environment;
  upmi::Client pmi;
  const std::string huge(UPMI_VALUE_MAX + 1, 'x');
  check_failure(failure_of([&] { pmi.put(std::string(256, 'k'), ""); }), UPMI_ERANGE, "255");
  check_failure(failure_of([&] { pmi.put("k", huge); }), UPMI_ERANGE, "16 MiB");
  check_failure(failure_of([&] { pmi.put({"a\0b", 3}, ""); }), UPMI_EINVAL, "NUL");
  check_failure(failure_of([&] { pmi.get(1, "k"); }), UPMI_EINVAL, "no rank 1");
  check_failure(failure_of([&] { pmi.broadcast(-1, 0); }), UPMI_EINVAL, "no rank -1");
  check_failure(failure_of([&] { pmi.get(0, "k"); }), UPMI_ENOTFOUND, "key \"k\" of rank 0");
  CHECK(upmi_put(pmi.handle(), nullptr, "", 0, nullptr) == UPMI_EINVAL);
  CHECK(upmi_put(pmi.handle(), "k", nullptr, 1, nullptr) == UPMI_EINVAL);
  CHECK(upmi_get(pmi.handle(), 0, "k", nullptr, nullptr, nullptr) == UPMI_EINVAL);
  CHECK(upmi_allgather(pmi.handle(), nullptr, 0, nullptr, nullptr) == UPMI_OK);
  CHECK(upmi_barrier(nullptr, nullptr) == UPMI_EINVAL);
  CHECK(upmi_rank(nullptr) == -1);

  pmi.put("k", "value");
  pmi.barrier();
  char buffer[5] = {};
  std::size_t size = 0;
  CHECK(upmi_get_into(pmi.handle(), 0, "k", buffer, 4, &size, nullptr) == UPMI_ERANGE);
  CHECK(size == 5);
  const auto needs_five =
      Catch::Predicate<upmi::BufferTooSmall>([](const auto& error) { return error.needed() == 5; });
  CHECK_THROWS_MATCHES(pmi.get_into(0, "k", buffer, 4), upmi::BufferTooSmall, needs_five);
  CHECK(std::string(buffer, pmi.get_into(0, "k", buffer, 5)) == "value");
}

TEST_CASE("finalize may be repeated, and every other call after it is an error") {
  const Environment environment;
  upmi::Client pmi;
  pmi.finalize();
  pmi.finalize();
  check_failure(failure_of([&] { pmi.put("k", ""); }), UPMI_ESTATE, "finalized");
  check_failure(failure_of([&] { pmi.barrier(); }), UPMI_ESTATE, "finalized");
  check_failure(failure_of([&] { pmi.get(0, "k"); }), UPMI_ESTATE, "finalized");
  check_failure(failure_of([&] { pmi.allgather(1); }), UPMI_ESTATE, "finalized");
  CHECK(pmi.rank() == 0);

  const upmi::Client heir = std::move(pmi);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  check_failure(failure_of([&] { pmi.allgather("x"); }), UPMI_EINVAL, "client is NULL");
}

TEST_CASE("locality, once known, outlasts finalize") {
  const Environment environment;
  upmi::Client pmi;
  pmi.locality();
  pmi.finalize();
  CHECK(pmi.locality().local_size == 1);
}

TEST_CASE("a broadcast does not write to the root's buffer") {
  const Environment environment;
  const upmi::Client pmi;
  static const char read_only[] = "hello";
  void* const buffer = const_cast<char*>(read_only);
  CHECK(upmi_broadcast(pmi.handle(), 0, buffer, sizeof read_only, nullptr) == UPMI_OK);
}

TEST_CASE("threads may put while another runs barriers") {
  const Environment environment;
  upmi::Client pmi;
  std::vector<std::thread> threads;
  for (const char* prefix : {"a", "b", "c"}) {
    threads.emplace_back([&pmi, prefix] {
      for (int i = 0; i < 100; ++i) pmi.put(prefix + std::to_string(i), prefix);
    });
  }
  for (int i = 0; i < 100; ++i) pmi.barrier();
  for (std::thread& thread : threads) thread.join();
  pmi.barrier();
  for (const char* prefix : {"a", "b", "c"}) {
    for (int i = 0; i < 100; ++i) REQUIRE(pmi.get(0, prefix + std::to_string(i)) == prefix);
  }
}
