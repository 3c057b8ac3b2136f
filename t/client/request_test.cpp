// Non-blocking collectives in a job of one rank: arguments, descriptors and lifetimes.
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

#include "t/client/support.hpp"

TEST_CASE("a request's descriptor stays readable, and closes with the request") {
  const Environment environment;
  upmi::Client pmi;
  pollfd watched{.events = POLLIN};
  {
    const upmi::Request request = pmi.ibarrier();
    watched.fd = request.fd();
    CHECK(fcntl(watched.fd, F_GETFD) == FD_CLOEXEC);
    REQUIRE(poll(&watched, 1, 30'000) == 1);
    eventfd_t count = 0;
    CHECK(eventfd_read(watched.fd, &count) == 0);
    CHECK(poll(&watched, 1, 0) == 1);
  }
  CHECK(fcntl(watched.fd, F_GETFD) == -1);
}

TEST_CASE("a request refuses bad arguments") {
  const Environment environment;
  upmi::Client pmi;
  upmi_request* none = nullptr;
  const void* value = nullptr;
  int done = 0;
  CHECK(upmi_ibarrier(nullptr, &none, nullptr) == UPMI_EINVAL);
  CHECK(upmi_ibarrier(pmi.handle(), nullptr, nullptr) == UPMI_EINVAL);
  CHECK(upmi_iallgather(pmi.handle(), nullptr, 1, &none, nullptr) == UPMI_EINVAL);
  CHECK(upmi_iallgather(pmi.handle(), "", UPMI_VALUE_MAX + 1, &none, nullptr) == UPMI_ERANGE);
  CHECK(upmi_request_test(none, &done, nullptr) == UPMI_EINVAL);
  CHECK(upmi_request_wait(none, nullptr) == UPMI_EINVAL);
  CHECK(upmi_request_fd(none) == -1);
  upmi_request_free(none);

  const upmi::Request barrier = pmi.ibarrier();
  const auto allgather = pmi.iallgather("text");
  CHECK(allgather.wait() == std::vector<std::string>{"text"});
  CHECK(upmi_request_value(barrier.handle(), 0, &value, nullptr, nullptr) == UPMI_EINVAL);
  CHECK(upmi_request_value(allgather.handle(), 1, &value, nullptr, nullptr) == UPMI_EINVAL);
  CHECK(upmi_request_value(allgather.handle(), -1, &value, nullptr, nullptr) == UPMI_EINVAL);
  pmi.finalize();
  check_failure(failure_of([&] { pmi.ibarrier(); }), UPMI_ESTATE, "finalized");
  CHECK(allgather.wait().at(0) == "text");
}

TEST_CASE("a forked child cannot wait for its parent's request") {
  const Environment environment;
  upmi::Client pmi;
  const upmi::Request request = pmi.ibarrier();
  request.wait();
  const pid_t child = fork();
  if (child == 0) _exit(upmi_request_wait(request.handle(), nullptr));
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == UPMI_ESTATE);
}
