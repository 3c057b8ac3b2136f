// Stacks of libraries that the end-to-end tests do not have.
#include "server/look/calls.hpp"

#include "t/support/catch.hpp"

namespace upmi::look {
namespace {

using Kind = Call::Kind;

// Each is a function and its module, from the innermost. The program is "app".
Call call_in(std::initializer_list<std::pair<std::string, std::string>> frames) {
  Stack stack{.complete = true};
  for (const auto& [function, module] : frames) {
    stack.entries.push_back(
        {{.function = function, .module = "/" + module, .in_program = module == "app"}});
  }
  return read_call(stack);
}

TEST_CASE("a call has the standard's name, whatever its library calls it") {
  const std::string symbol =
      GENERATE("PMPI_Comm_split", "MPI_COMM_SPLIT", "pmpi_comm_split__", "mpi_comm_split_f08ts_",
               "ompi_comm_split_f", "internal_Comm_split");
  const Call call =
      call_in({{"PMPI_Allgather", "libmpi.so.12"}, {symbol, "libmpi_cray.so"}, {"f", "app"}});
  CHECK((call.name == "MPI_Comm_split" && call.kind == Kind::with_peers && call.caller == 2));
}

TEST_CASE(
    "a static MPI is known by its PMPI names, and no function of the program is taken for one") {
  CHECK(call_in({{"progress", "app"}, {"PMPI_Recv", "app"}, {"main", "app"}}).kind ==
        Kind::with_peers);
  CHECK(call_in({{"MPI_Solve", "app"}, {"main", "app"}}).kind == Kind::none);
  CHECK(call_in({{"mpi_solve_", "libmpi_helpers.so"}, {"main", "app"}}).kind == Kind::none);
}

TEST_CASE("a call that may end without another rank, or has no name, proves nothing") {
  CHECK(call_in({{"", "libcuda.so.1"}, {"PMPI_Bcast", "libmpi.so"}, {"f", "app"}}).works_inside);
  CHECK(call_in({{"add", "libop.so"}, {"PMPI_Reduce", "libmpi.so"}, {"f", "app"}}).works_inside);
  CHECK(call_in({{"PMPI_Pack", "libmpi.so"}, {"f", "app"}}).kind == Kind::open_ended);
  CHECK(!call_in({{"", "libucp.so.0"}, {"PMPI_Bcast", "libmpi.so"}, {"f", "app"}}).works_inside);
  CHECK(call_in({{"PMPI_Comm_accept", "libmpi.so"}, {"f", "app"}}).kind == Kind::open_ended);
  CHECK(call_in({{"", "libmpi.so"}, {"f", "app"}}).kind == Kind::open_ended);
}

TEST_CASE("a progress thread has no frame of the program") {
  const Call call = call_in({{"poll", "libc.so.6"}, {"PMPI_Wait", "libmpi.so"}, {"", "libc.so.6"}});
  CHECK((call.kind == Kind::none && call.caller == 3));
}

TEST_CASE("Open MPI 6 works in libopen_mpi, which is no callback") {
  const Call call = call_in({{"ompi_request_default_wait", "libopen_mpi.so.0"},
                             {"PMPI_Wait", GENERATE("libmpi.so.80", "libmpi_abi.so.0")},
                             {"main", "app"}});
  CHECK((call.name == "MPI_Wait" && call.kind == Kind::with_peers && !call.works_inside));
}

TEST_CASE("NCCL's waits on the host are calls, which return to the interpreter") {
  const auto [function, module, name] = GENERATE(table<std::string, std::string, std::string>({
      {"c10d::ProcessGroupNCCL::WorkNCCL::wait(long)", "libtorch_cuda.so", "collective"},
      {"c10d::ProcessGroupNCCL::initNCCLComm(int)", "libtorch_hip.so", "rendezvous"},
      {"pncclGroupEnd", "libnccl.so.2", "collective"},
      {"ncclCommInitRankConfig", "libtorch_cuda.so", "rendezvous"},
  }));
  const Call call = call_in(
      {{"", "libcuda.so.1"}, {function, module}, {"", "libtorch_python.so"}, {"", "python3.12"}});
  CHECK((call.kind == Kind::torch && call.name == "torch.distributed " + name && call.caller == 3));
}

TEST_CASE("a wait for a GPU, and Python code below a collective, are no calls of PyTorch's") {
  CHECK(call_in({{"cudaStreamSynchronize", "libcudart.so.12"},
                 {"at::native::_local_scalar_dense_cuda(at::Tensor const&)", "libtorch_cuda.so"},
                 {"", "python3.12"}})
            .kind == Kind::none);
  CHECK(call_in({{"_PyEval_EvalFrameDefault", "python3.12"},
                 {"c10d::Reducer::finalize_backward()", "libtorch_cpu.so"},
                 {"", "python3.12"}})
            .kind == Kind::none);
}

}  // namespace
}  // namespace upmi::look
