// Connects every rank to every other over TCP, and sums the ranks' numbers across the links.
//
//   c++ -std=c++17 mesh.cpp $(pkg-config --cflags --libs upmi) -o mesh
//   upmi start -n 4 ./mesh
//
// On one node it stays on loopback. Across nodes it trusts whoever connects, as a real runtime
// must not.
#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <system_error>
#include <upmi/upmi.hpp>

namespace {

template <class Result>
Result check(Result result, const char* action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  return result;
}

class Socket {
 public:
  explicit Socket(int fd = socket(AF_INET, SOCK_STREAM, 0)) : fd_(check(fd, "open a socket")) {}
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Socket() {
    if (fd_ >= 0) close(fd_);
  }

  // Returns the port that the kernel chose.
  int listen_on(in_addr_t interface) const {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(interface);
    socklen_t size = sizeof address;
    check(bind(fd_, reinterpret_cast<sockaddr*>(&address), size), "bind");
    check(listen(fd_, SOMAXCONN), "listen");
    check(getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size), "find the port");
    return ntohs(address.sin_port);
  }

  Socket accept_one() const { return Socket(accept(fd_, nullptr, nullptr)); }

  void connect_to(const std::string& card) const {
    const std::size_t colon = card.rfind(':');
    addrinfo hints{};
    hints.ai_family = AF_INET;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (getaddrinfo(card.substr(0, colon).c_str(), &card[colon + 1], &hints, &found) != 0) {
      throw std::runtime_error("cannot resolve " + card);
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
    check(connect(fd_, found->ai_addr, found->ai_addrlen), ("connect to " + card).c_str());
  }

  void send_number(int number) const {
    const std::uint32_t bytes = htonl(number);
    check(send(fd_, &bytes, sizeof bytes, MSG_NOSIGNAL), "send");
  }

  int receive_number() const {
    std::uint32_t bytes = 0;
    if (check(recv(fd_, &bytes, sizeof bytes, MSG_WAITALL), "receive") != sizeof bytes) {
      throw std::runtime_error("a peer hung up");
    }
    return static_cast<int>(ntohl(bytes));
  }

 private:
  int fd_;
};

std::string host_name() {
  char name[256] = "";
  check(gethostname(name, sizeof name - 1), "find this host's name");
  return name;
}

// A rank calls those below it, and is called by those above.
std::vector<Socket> wire_up(upmi::Client& pmi) {
  const bool one_node = pmi.locality().node_count == 1;
  const Socket listener;
  const int port = listener.listen_on(one_node ? INADDR_LOOPBACK : INADDR_ANY);
  const auto cards =
      pmi.allgather((one_node ? "127.0.0.1" : host_name()) + ":" + std::to_string(port));

  std::vector<Socket> links;
  for (int peer = 0; peer < pmi.rank(); ++peer) links.emplace_back().connect_to(cards[peer]);
  for (int peer = pmi.rank() + 1; peer < pmi.size(); ++peer) links.push_back(listener.accept_one());
  return links;
}

void sum_ranks(int rank, const std::vector<Socket>& links) {
  int sum = rank;
  for (const Socket& link : links) link.send_number(rank);
  for (const Socket& link : links) sum += link.receive_number();
  std::printf("rank %d has %zu links; the ranks sum to %d\n", rank, links.size(), sum);
}

}  // namespace

int main() try {
  upmi::Client pmi;
  // If either step throws on any rank, the whole job ends with that exception's text.
  pmi.bootstrap([&] { sum_ranks(pmi.rank(), wire_up(pmi)); });
  // Last, when no peer can be waiting for this rank. Until then, any failure here ends the job.
  pmi.finalize();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "mesh: %s\n", failure.what());
  upmi::abort_job(1, "the mesh failed");
}
