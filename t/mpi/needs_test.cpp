// What --pmi=auto reads from programs. The ELF files are made here, so no MPI is needed.
#include "server/mpi/needs.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "libupmi/base/text.hpp"
#include "server/mpi/offer.hpp"
#include "server/mpi/search.hpp"
#include "server/mpi/ulfm.hpp"
#include "server/pmix/scratch.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace upmi::mpi;

namespace {

struct Linking {
  std::vector<std::string> needed;
  std::string rpath;
  std::string runpath;
  std::string soname;
  std::string text;  // Ends up among the symbols' names, and so in the one segment.
};

template <class Record>
std::string bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

std::string elf_bytes(const Linking& linking) {
  std::string strings{'\0'};
  std::string dynamic;
  const auto add_entry = [&](int tag, std::size_t value) {
    dynamic += bytes_of(ElfW(Dyn){tag, {value}});
  };
  const auto add_string = [&](int tag, const std::string& text) {
    if (text.empty()) return;
    add_entry(tag, strings.size());
    append(strings, text, '\0');
  };
  for (const std::string& name : linking.needed) add_string(DT_NEEDED, name);
  add_string(DT_RPATH, linking.rpath);
  add_string(DT_RUNPATH, linking.runpath);
  add_string(DT_SONAME, linking.soname);
  strings += linking.text;

  constexpr std::size_t address = 0x400000;
  constexpr std::size_t headers = sizeof(ElfW(Ehdr)) + 2 * sizeof(ElfW(Phdr));
  add_entry(DT_STRTAB, address + headers);
  add_entry(DT_STRSZ, strings.size());
  add_entry(DT_NULL, 0);

  ElfW(Ehdr) header{};
  const Descriptor self{open("/proc/self/exe", O_RDONLY)};
  REQUIRE(read(self.get(), &header, sizeof header) == sizeof header);
  header.e_phoff = sizeof header;
  header.e_phnum = 2;
  ElfW(Phdr) load{.p_type = PT_LOAD, .p_vaddr = address};
  load.p_filesz = headers + strings.size() + dynamic.size();
  const ElfW(Phdr)
      table{.p_type = PT_DYNAMIC, .p_offset = headers + strings.size(), .p_filesz = dynamic.size()};
  return bytes_of(header) + bytes_of(load) + bytes_of(table) + strings + dynamic;
}

class Files {
 public:
  std::string path(const std::string& name) const { return concat(folder_.path(), '/', name); }

  std::string write(const std::string& name, const std::string& bytes) const {
    mkdir(path(name.substr(0, name.rfind('/') + 1)).c_str(), 0700);
    const Descriptor file{open(path(name).c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0700)};
    REQUIRE(write_all(file.get(), bytes) == 0);
    return path(name);
  }
  std::string link(const std::string& name, const Linking& linking) const {
    return write(name, elf_bytes(linking));
  }
  Program program(const Linking& linking) const { return {1, {link("app", linking)}}; }

 private:
  pmix::Scratch folder_;
};

std::string shown(const Program& program) {
  const Needs needs = needs_of(program);
  if (needs.pmi) return needs.pmix ? "both" : "pmi";
  return needs.pmix ? "pmix" : "nothing";
}

}  // namespace

TEST_CASE_METHOD(Files, "a program shows its interface by the libraries that it names") {
  CHECK(shown(program({{"libmpi.so.40", "libc.so.6"}})) == "pmix");
  CHECK(shown(program({{"/opt/pmix/libpmix.so.2"}})) == "pmix");
  CHECK(shown(program({{"libmpich.so.99"}})) == "pmi");
  CHECK(shown(program({{"libupmi.so.0"}})) == "pmi");
  CHECK(shown(program({{"libpmi2.so.0"}})) == "pmi");
  CHECK(shown(program({{"libupmi.so.0", "libmpi.so.40"}})) == "both");
  CHECK(shown(program({{"libc.so.6", "libmissing.so"}})) == "nothing");
}

TEST_CASE_METHOD(Files, "an MPI with an unfamiliar name is known by what is in it") {
  const Program app = program({.needed = {"libmpi.so.0"}, .runpath = "$ORIGIN"});
  link("libmpi.so.0", {.needed = {"libc.so.6"}, .text = "MPIR_Dup_fn"});
  CHECK(shown(app) == "pmi");
  link("libmpi.so.0", {.needed = {"libpmix.so.2"}, .text = "MPIR_Dup_fn"});
  CHECK(shown(app) == "pmix");
  link("libmpi.so.0", {{"libopen-pal.so.0"}});
  CHECK(shown(app) == "pmix");
  link("libmpi.so.0", {{"libc.so.6"}});
  CHECK(shown(app) == "nothing");
}

TEST_CASE_METHOD(Files, "an Open MPI shows by its symbols whether it has ULFM") {
  const JobSpec spec{.programs = {program({.needed = {"libmpi.so.40"}, .runpath = "$ORIGIN"})}};
  link("libmpi.so.40", {.text = "ompi_mpi_comm_world MPI_Session_init MPIX_Comm_revoke"});
  CHECK_NOTHROW(require_ulfm(spec));
  link("libmpi.so.40", {.text = "ompi_mpi_comm_world MPI_Session_init"});
  CHECK_THROWS_WITH(require_ulfm(spec), Catch::Contains("an Open MPI that was built without ULFM"));
  link("libmpi.so.40", {.text = "ompi_mpi_comm_world"});
  CHECK_THROWS_WITH(require_ulfm(spec), Catch::Contains("uses Open MPI 4 or older"));
}

// As Open MPI 6 lays its libraries out, with no more links than each of them needs.
TEST_CASE_METHOD(Files, "Open MPI's bindings are known under any name, above libopen_mpi") {
  const std::string name =
      GENERATE("libmpi.so.0", "libmpi.so.40", "libmpi_abi.so.1", "libsitempi.so.80");
  const std::string bindings = link(
      name, {.needed = {"libopen_mpi.so.0"}, .text = "ompi_mpi_init PMPI_Init_thread PMIx_Spawn"});
  link("libopen_mpi.so.0", {.needed = {"libopen-pal.so.0"}, .text = "ompi_mpi_init PMIx_Spawn"});
  link("libopen-pal.so.0", {{"libpmix.so.2"}});
  const std::string libpmix = link("libpmix.so.2", {{"libc.so.6"}});
  link("libtracer.so",
       {.needed = {name, "libopen_mpi.so.0"}, .text = "ompi_mpi_comm_world PMPI_Init_thread"});
  const bool is_direct = GENERATE(true, false);
  const Program app = program({.needed = {is_direct ? name : "libtracer.so"}, .rpath = "$ORIGIN"});

  const Needs needs = needs_of(app);
  CHECK(shown(app) == "pmix");
  CHECK(needs.open_mpi == bindings);
  CHECK(needs.libpmix == libpmix);
  CHECK_FALSE(may_spawn(app));
  CHECK_THROWS_WITH(require_ulfm({.programs = {app}}), Catch::Contains(bindings));
}

TEST_CASE_METHOD(Files, "the library of the standard ABI shows which MPI provides it") {
  const Program app = program({.needed = {"libmpi_abi.so.1"}, .runpath = "$ORIGIN"});
  CHECK(shown(app) == "nothing");
  link("libmpi_abi.so.1", {.needed = {"libc.so.6"}, .text = "MPII_Comm_get_attr"});
  CHECK(shown(app) == "pmi");
  link("libmpi_abi.so.1",
       {.needed = {"libopen_mpi.so.0"}, .text = "ompi_mpi_init PMPI_Init_thread MPI_Session_init"});
  CHECK(shown(app) == "pmix");
  CHECK_THROWS_WITH(require_ulfm({.programs = {app}}), Catch::Contains("standard ABI"));
}

TEST_CASE_METHOD(Files, "libraries are looked for in the dynamic linker's order") {
  link("open/libsolver.so", {{"libmpi.so.40"}});
  link("ch/libsolver.so", {{"libupmi.so.0"}});
  const auto with_library_path = [&](Program app) {
    app.environment = {"LD_LIBRARY_PATH=/nowhere:" + path("ch")};
    return shown(app);
  };
  CHECK(with_library_path(program({.needed = {"libsolver.so"}, .rpath = "${ORIGIN}/open"})) ==
        "pmix");
  CHECK(with_library_path(program({.needed = {"libsolver.so"}, .runpath = "$ORIGIN/open"})) ==
        "pmi");

  // RPATH holds for the libraries' own needs too; RUNPATH does not.
  link("open/libouter.so", {{"libsolver.so"}});
  CHECK(shown(program({.needed = {"libouter.so"}, .rpath = "$ORIGIN/open"})) == "pmix");
  CHECK(shown(program({.needed = {"libouter.so"}, .runpath = "$ORIGIN/open"})) == "nothing");
}

TEST_CASE("the system's libraries are found through its cache") {
  const Program self{1, {"/proc/self/exe"}};
  auto elf = ElfFile::open(self.argv[0]);
  REQUIRE(elf);
  const auto libc = LibrarySearch{self}.find("libc.so.6", {self.argv[0], std::move(*elf)});
  REQUIRE(libc);
  CHECK(libc->elf.names_symbol("malloc"));
}

TEST_CASE_METHOD(Files, "a program is looked for with the rank's own PATH and directory") {
  link("bin/app", {{"libmpi.so.40"}});
  chmod(link("data/app", {{"libupmi.so.0"}}).c_str(), 0600);
  CHECK(shown({1, {"./app"}, path("bin")}) == "pmix");
  CHECK(shown({1, {"app"}, "", {"PATH=/", concat("PATH=", path("data"), ':', path("bin"))}}) ==
        "pmix");

  CHECK(shown({1, {"app"}, path("elsewhere"), {"PATH=/nowhere"}}) == "nothing");
}

TEST_CASE_METHOD(Files, "a static program needs PMI alone, unless it has a trace of PMIx") {
  CHECK(shown(program({.text = "PMI_FD PMIX_NAMESPACE"})) == "pmi");
  // One of these lies across the end of a block that is read.
  for (std::size_t before = 32560; before < 32620; before += 7) {
    CHECK(shown(program({.text = std::string(before, 'x') + "PMIX_SERVER_URI4"})) == "nothing");
  }
  // The dynamic linker needs nothing either, but may run anything.
  CHECK(shown(program({.soname = "ld-linux-x86-64.so.2"})) == "nothing");
}

TEST_CASE_METHOD(Files, "what is not an ELF file shows nothing") {
  REQUIRE(mkfifo(path("fifo").c_str(), 0700) == 0);
  for (const std::string& file : {write("script", "#!/bin/sh\n"), write("empty", ""), path("fifo"),
                                  path(""), path("missing"), std::string{"/dev/zero"}}) {
    CHECK(shown({1, {file}}) == "nothing");
  }
}

TEST_CASE_METHOD(Files, "the search ends among libraries that need each other, or are too many") {
  link("liba.so", {{"libb.so"}});
  link("libb.so", {{"liba.so", "libmpi.so.40"}});
  CHECK(shown(program({.needed = {"liba.so"}, .rpath = "$ORIGIN"})) == "pmix");

  Linking many{.needed = {"libupmi.so.0"}, .rpath = std::string(60000, ':')};
  for (int i = 0; i < 1000; ++i) many.needed.push_back(concat("lib", i, ".so"));
  CHECK(shown(program(many)) == "nothing");
}

TEST_CASE_METHOD(Files, "a damaged file is read safely") {
  const std::string whole = elf_bytes({{"libmpi.so.40", "app"}, "$ORIGIN", "", "app", "text"});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK(shown({1, {write("app", whole.substr(0, size))}}) == "nothing");
  }
  std::mt19937 random{1};
  int still_readable = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string bytes = whole;
    for (int i = 0; i <= round % 4; ++i) {
      bytes[random() % bytes.size()] = static_cast<char>(round % 2 == 0 ? 0xff : random());
    }
    still_readable += shown({1, {write("app", bytes)}}) == "pmix";
  }
  CHECK(still_readable > 500);
  CHECK(still_readable < 4500);
}

// The module is never beside this test program.
TEST_CASE_METHOD(Files, "without the module, only a program that shows its need is refused") {
  std::vector<Program> script{{1, {write("script", "#!/bin/sh\n")}}};
  CHECK(choose_offer(script) == PmiOffer::pmi);
  std::vector programs{program({{"libmpi.so.40"}})};
  CHECK_THROWS_AS(choose_offer(programs), UsageError);
  CHECK_THROWS_WITH(choose_offer(programs), Catch::Contains("needs PMIx, but this upmi"));
  CHECK_THROWS_WITH(choose_offer(programs, PmiOffer::pmi), Catch::Contains("--pmi=pmi does not"));
  CHECK_THROWS_WITH(choose_offer(script, PmiOffer::pmix), Catch::Contains("cannot offer PMIx"));
  CHECK(choose_offer(programs, PmiOffer::none) == PmiOffer::none);
}
