// What a host prepares for its ranks: variables, a folder and CPUs.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include <cstdlib>
#include <fstream>
#include <map>

#include "libupmi/base/text.hpp"
#include "server/bind/gpu_driver.hpp"
#include "server/bind/hwloc.hpp"
#include "server/mpi/variables.hpp"
#include "server/pmix/environment.hpp"
#include "server/pmix/scratch.hpp"
#include "server/supervisor/rank_environment.hpp"
#include "t/support/catch.hpp"

using namespace upmi;
using namespace upmi::pmix;

namespace {

class Variable {
 public:
  explicit Variable(std::string_view assignment) : name_(take_until(assignment, '=')) {
    setenv(name_.c_str(), std::string{assignment}.c_str(), 1);
  }
  ~Variable() { unsetenv(name_.c_str()); }

 private:
  std::string name_;
};

Job job_on(std::vector<std::string> hosts, int ranks_per_host) {
  const int count = static_cast<int>(hosts.size());
  Job job{.placement = {count * ranks_per_host, {{0, count, ranks_per_host}}},
          .host_names = std::move(hosts)};
  job.spec.programs = {{job.placement.size, {"app"}}};
  job.spec.pmi = PmiOffer::both;
  return job;
}

// All that the rank would find in its environment.
std::map<std::string, std::string> variables(const Job& job, int rank, bool spawned = false) {
  const int host = job.placement.host_of(rank);
  const int local_size = job.placement.count_on(host);
  const process::Environment shared = supervisor::program_environment(
      job, job.spec.programs.at(appnum_of(job.spec.programs, rank)),
      supervisor::launcher_environment(process::own_environment(), job));
  const Address gate{"job", host, "a", 7, "/scratch"};
  NamespacePlan plan = NamespacePlan::as_launched(job);
  plan.id = spawned ? 1 : 0;
  const process::Environment own =
      supervisor::RankEnvironment(job, plan,
                                  {host, host_name(), offers_pmix(job.spec.pmi) ? &gate : nullptr,
                                   mpi::is_oversubscribed(job, host, 0)})
          .own_variables({rank, job.placement.size, rank % local_size, local_size}, shared);
  std::map<std::string, std::string> by_name;
  for (const char* entry : process::pointers_to(own, shared)) {
    if (entry == nullptr) break;
    std::string_view variable = entry;
    const std::string name{take_until(variable, '=')};
    REQUIRE(by_name.emplace(name, variable).second);
  }
  return by_name;
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

TEST_CASE("a rank learns its place under the names that mpirun uses") {
  auto given = variables(job_on({"a", "b"}, 3), 4);
  CHECK(given["OMPI_COMM_WORLD_RANK"] == "4");
  CHECK(given["OMPI_COMM_WORLD_SIZE"] == "6");
  CHECK(given["OMPI_COMM_WORLD_LOCAL_RANK"] == "1");
  CHECK(given["OMPI_COMM_WORLD_LOCAL_SIZE"] == "3");
}

TEST_CASE("brokers with one host name count as one machine") {
  const Job together = job_on(std::vector<std::string>(2000, "a"), 1);
  CHECK(variables(together, 0).contains("OMPI_MCA_mpi_oversubscribe"));
  CHECK(variables(together, 0).contains("OMPI_MCA_btl_tcp_if_include"));
  const Job apart = job_on({"a", "b"}, 1);
  CHECK_FALSE(variables(apart, 0).contains("OMPI_MCA_mpi_oversubscribe"));
  CHECK_FALSE(variables(apart, 0).contains("OMPI_MCA_btl_tcp_if_include"));
}

TEST_CASE("the user's settings win, from the environment or for one program") {
  Job job = job_on({"a"}, 2000);
  job.spec.programs = {{1, {"first"}, "", {"MPIR_CVAR_PMI_VERSION=2"}}, {1999, {"second"}}};
  const Variable spin{"OMPI_MCA_mpi_oversubscribe=0"};
  const Variable network{"OMPI_MCA_btl_tcp_if_exclude=lo"};
  CHECK(variables(job, 0)["MPIR_CVAR_PMI_VERSION"] == "2");
  CHECK(variables(job, 1)["MPIR_CVAR_PMI_VERSION"] == "1");
  CHECK(variables(job, 1)["OMPI_MCA_mpi_oversubscribe"] == "0");
  CHECK_FALSE(variables(job, 1).contains("OMPI_MCA_btl_tcp_if_include"));
}

TEST_CASE("the user's settings win under their other names too") {
  const auto [theirs, ours] = GENERATE(table<std::string, std::string>({
      {"OMPI_MCA_opal_btl_tcp_if_exclude=lo", "OMPI_MCA_btl_tcp_if_include"},
      {"OMPI_MCA_btl_sm_backing_directory=/tmp", "OMPI_MCA_btl_vader_backing_directory"},
      {"OMPI_MCA_ompi_mpi_oversubscribe=0", "OMPI_MCA_mpi_oversubscribe"},
      {"MPICH_PMI_VERSION=2", "MPIR_CVAR_PMI_VERSION"},
      {"MVP_PMI_VERSION=2", "MPIR_CVAR_PMI_VERSION"},
  }));
  Job job = job_on({"a"}, 2000);
  CHECK(variables(job, 0).contains(ours));
  job.spec.programs[0].environment = {theirs};
  CHECK_FALSE(variables(job, 0).contains(ours));
}

TEST_CASE("a default gives way to each kind of parameter file") {
  const auto [file, setting] = GENERATE(table<std::string, std::string>({
      {".openmpi/mca-params.conf", "HOME=@"},
      {"openmpi-mca-params.conf", "OPAL_SYSCONFDIR=@"},
      {"etc/openmpi-mca-params-override.conf", "OPAL_PREFIX=@"},
      {"mine", "OMPI_MCA_mca_base_param_files=/missing,@/mine"},
      {"mine", "OMPI_MCA_mca_param_files=@/mine"},
      {"mine", "OMPI_MCA_mca_base_envar_file_prefix=missing,mine"},
      {"mine", "OMPI_MCA_mca_base_param_file_prefix=missing:./mine"},
  }));
  const Scratch folder;
  const std::filesystem::path path = concat(folder.path(), '/', file);
  create_directories(path.parent_path());
  std::ofstream(path) << "# osc_rdma_backing_directory = /tmp\nosc_sm_backing_directory = /tmp\n";
  Job job = job_on({"a"}, 1);
  Program& program = job.spec.programs[0];
  program.directory = folder.path();
  CHECK(variables(job, 0).contains("OMPI_MCA_osc_sm_backing_directory"));

  program.environment = {setting};
  if (const std::size_t at = setting.find('@'); at != std::string::npos)
    program.environment[0].replace(at, 1, folder.path());
  CHECK_FALSE(variables(job, 0).contains("OMPI_MCA_osc_sm_backing_directory"));
  CHECK(variables(job, 0).contains("OMPI_MCA_osc_rdma_backing_directory"));

  program.environment.emplace_back("OMPI_MCA_mca_base_param_files=none");
  CHECK(variables(job, 0).contains("OMPI_MCA_osc_sm_backing_directory"));
}

TEST_CASE("--interface wins over a parameter file, unless the two would clash") {
  const Scratch folder;
  const std::string file = folder.path() + "/parameters";
  Job job = job_on({"a", "b"}, 1);
  job.spec.network.interface = "lo";
  job.spec.programs[0].environment = {"OMPI_MCA_mca_base_param_files=" + file};
  std::ofstream(file) << "btl_tcp_if_include = eth0\n";
  CHECK(variables(job, 0)["OMPI_MCA_btl_tcp_if_include"] == "lo");
  std::ofstream(file) << "btl_tcp_if_exclude = eth0\n";
  CHECK_FALSE(variables(job, 0).contains("OMPI_MCA_btl_tcp_if_include"));
}

TEST_CASE("a parameter file that is a pipe, a folder or not text stops no launch") {
  const Scratch folder;
  REQUIRE(mkfifo((folder.path() + "/pipe").c_str(), 0600) == 0);
  std::ofstream(folder.path() + "/wide") << "\xff\xfe";
  Job job = job_on({"a"}, 1);
  job.spec.programs[0].directory = folder.path();
  job.spec.programs[0].environment = {"OMPI_MCA_mca_base_param_files=pipe,.,wide"};
  CHECK(variables(job, 0).contains("OMPI_MCA_osc_sm_backing_directory"));
}

TEST_CASE("a rank's identity wins over its options, and an outer launcher's is dropped") {
  Job job = job_on({"a"}, 2);
  job.spec.programs[0].environment = {"PMI_RANK=7", "PMIX_RANK=7"};
  const Variable outer{"PMI_PORT=outer:1"};
  auto given = variables(job, 1);
  CHECK(given["PMI_RANK"] == "1");
  CHECK(given["PMIX_RANK"] == "1");
  CHECK_FALSE(given.contains("PMI_PORT"));
}

TEST_CASE("a spawned rank has a namespace of its own") {
  auto given = variables(job_on({"a"}, 2), 1, true);
  CHECK(given["PMI_SPAWNED"] == "1");
  CHECK(given["PMIX_NAMESPACE"] == "job@1");
}

TEST_CASE("a child gets its parent's parameters, but not those that describe the parent") {
  process::Environment asked = {"OMPI_MCA_orte_ess_num_procs=1",
                                "OMPI_MCA_osc_sm_backing_directory=/scratch",
                                "OMPI_MCA_btl=tcp,self", "OMPI_PARENT_PORT=1.0:7"};
  supervisor::remove_launchers_variables(asked, job_on({"a"}, 1), "/scratch");
  CHECK(asked == process::Environment{"OMPI_MCA_btl=tcp,self", "OMPI_PARENT_PORT=1.0:7"});
}

TEST_CASE("libpmix starts without an outer launcher's variables, and with its own program's") {
  const process::Environment launchers = {"PMIX_NAMESPACE=outer", mpi::no_pmix_variable,
                                          "PMIX_PREFIX=/other"};
  const process::Environment plain = server_environment(launchers, nullptr);
  CHECK(plain == process::Environment{"PMIX_MCA_psec=native", "PMIX_MCA_gds=hash"});
  const OwnLibrary own{"/opt/a b/lib/libpmix.so.2", {"PMIX_PREFIX=/opt", "LD_LIBRARY_PATH=/x"}};
  const process::Environment its = server_environment(launchers, &own);
  CHECK(process::look_up(its, "PMIX_PREFIX").value() == "/opt");
  CHECK(process::look_up(its, "LD_LIBRARY_PATH").value() == "/opt/a b/lib:/x");
}

TEST_CASE("a folder goes with all that it holds, but nothing that it links to") {
  const Scratch other;
  const std::string kept = other.path() + "/kept";
  REQUIRE(mkdir(kept.c_str(), 0700) == 0);
  std::string path;
  {
    const Scratch scratch;
    path = scratch.path();
    REQUIRE(mkdir((path + "/inner").c_str(), 0700) == 0);
    REQUIRE(symlink(other.path().c_str(), (path + "/inner/link").c_str()) == 0);
    remove_leftovers();
    CHECK(exists(path));
  }
  CHECK_FALSE(exists(path));
  CHECK(exists(kept));
}

#if UPMI_HAVE_HWLOC
TEST_CASE("CPUs are grouped by core, package or NUMA node, within the given set") {
  using Groups = std::vector<bind::Cpus>;
  // Each half of a package has two kinds of memory, and the whole host a third.
  const Variable machine{"HWLOC_SYNTHETIC=[numa] package:2 group:2 [numa] [numa] core:2 pu:2"};
  const bind::Topology topology = bind::discover(false).topology.within({0, 1, 3, 4, 15});
  CHECK(topology[Unit::core] == Groups{{0, 1}, {3}, {4}, {15}});
  CHECK(topology[Unit::numa] == Groups{{0, 1, 3}, {4}, {15}});
  CHECK(topology[Unit::package] == Groups{{0, 1, 3, 4}, {15}});
}
#else
TEST_CASE("binding says that hwloc is missing") {
  CHECK_THROWS_WITH(bind::discover(false), Catch::Contains("built without hwloc"));
}
#endif

TEST_CASE("a GPU counts only if its driver's device can be opened") {
  const Scratch scratch;
  const std::string& root = scratch.path();
  const auto make = [&](const std::string& path, std::string_view text = "") {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    REQUIRE(write_all(open_for_output(AT_FDCWD, root + path, 0).get(), text) == 0);
  };
  bind::Gpu nvidia{bind::Vendor::nvidia};
  CHECK_FALSE(bind::ask_driver(nvidia, "0000:07:00.0", root));
  make("/proc/driver/nvidia/gpus/0000:07:00.0/information",
       "GPU UUID: \t GPU-1a\nDevice Minor: \t 2\n");
  make("/dev/nvidiactl");
  CHECK_FALSE(bind::ask_driver(nvidia, "0000:07:00.0", root));
  make("/dev/nvidia2");
  CHECK(bind::ask_driver(nvidia, "0000:07:00.0", root));
  CHECK(nvidia.uuid == "GPU-1a");

  bind::Gpu amd{bind::Vendor::amd};
  make("/sys/bus/pci/devices/0000:c1:00.0/drm/renderD129");
  CHECK_FALSE(bind::ask_driver(amd, "0000:c1:00.0", root));
  make("/dev/dri/renderD129");
  CHECK(bind::ask_driver(amd, "0000:c1:00.0", root));
}
