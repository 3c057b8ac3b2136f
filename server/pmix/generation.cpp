#include "server/pmix/generation.hpp"

#include <algorithm>
#include <functional>

#include "libupmi/base/overloaded.hpp"
#include "libupmi/wire/fast.hpp"

namespace upmi::pmix {

bool Generation::is_idle() const {
  return !reads_.is_fetching() && std::ranges::none_of(context_.connections, [&](const auto& each) {
    return serves(each.second);
  });
}

void Generation::open_upstream(Connection& connection) {
  connection.upstream.emplace(server_.connect(), context_.watched, connection.token + 1)
      .set_writing(server_.is_up_to_date());
}

// Requests and the channel travel on different sockets, so a request could overtake its namespace.
void Generation::hold_requests_until_up_to_date() {
  for (auto& [token, connection] : context_.connections) {
    if (serves(connection)) connection.upstream.value().set_writing(server_.is_up_to_date());
  }
}

void Generation::take_request(Connection& from, const wire::Request& request) {
  using enum wire::Command;
  switch (request.command) {
    case commit:
      note_libupmi(from, request);
      return reads_.commit(from, request);
    case get:
      return reads_.get(from, request);
    case log:
      return print(from, request);
    case construct:
      if (!may_construct(from)) return from.reply(request.message, wire::Status::not_supported);
      [[fallthrough]];
    case fence:
    case connect:
    case disconnect:
    case destruct:
      return collectives_.enter(from, request);
    default:
      return from.pass_on(request.message);
  }
}

// libupmi commits the records that it puts under "upmi1.BARRIER.PART", after one byte that says
// whether another part follows. See plugins/pmix/pmix.cpp.
void Generation::note_libupmi(const Connection& from, const wire::Request& commit) {
  for (const auto& [key, bytes] : commit.blobs) {
    if (!key.starts_with("upmi1.") || !key.ends_with(".0") || bytes.empty()) continue;
    bool is_broker = false;
    std::string_view records = bytes.substr(1);
    while (const auto record = upmi::wire::fast::take_record(records)) {
      is_broker |= record->key == own_verdict_key;
    }
    context_.engine.pmix().serves_runtime(from.process, is_broker);
  }
}

// Open MPI 5 sends all its error messages this way, often just before it aborts. Through libpmix
// they would come after the end of the job.
void Generation::print(Connection& from, const wire::Request& log) {
  constexpr std::size_t most_remembered = 4096;
  if (log.text.empty()) return from.reply(log.message, wire::Status::not_supported);
  if (printed_.size() > most_remembered) printed_.clear();
  if (!log.once || printed_.insert(std::hash<std::string_view>{}(log.text)).second) {
    context_.owner.print(from.rank, log.to_stdout, log.text);
  }
  from.reply(log.message, wire::Status::success);
}

// A client would misread the reply of a server from the other side of that release.
bool Generation::may_construct(const Connection& from) {
  const bool server_is_new = wire::parse_version(server_.version()) >= wire::new_groups;
  if (server_is_new == (from.dialect.version >= wire::new_groups)) return true;
  context_.engine.remark(
      {"PMIx groups", concat("cannot serve PMIx groups, which MPI sessions need, to the libpmix ",
                             printable(from.version, 64), " of ", describe(from.rank),
                             " with libpmix ", printable(server_.version()),
                             "; put the program's libpmix on upmi's LD_LIBRARY_PATH")});
  return false;
}

void Generation::take_reply(Connection& to, std::string_view reply) {
  if (reads_.may_deliver(to, reply)) collectives_.deliver(to, reply);
}

// The rank is told nothing, or it would fail and take the blame. If the server is crashing, the
// echo never comes, and server_exited() gives the better message.
void Generation::hung_up_on(const Connection& connection) {
  server_.send(Echo{concat("libpmix ", printable(server_.version()), " hung up on ",
                           describe(connection.rank), ", which has libpmix ",
                           printable(connection.version), "; check any PMIX_MCA_ variables")});
}

void Generation::read_channel() {
  const Overloaded obey{
      [&](Added& /*added*/) { hold_requests_until_up_to_date(); },
      [&](Failed& failed) {
        context_.fail(concat("cannot offer PMIx: ", printable(failed.why),
                             "; check any PMIX_MCA_ variables"));
      },
      [&](Echo& echo) { context_.fail(echo.failure); },
      [&](Collected& collected) { collectives_.collected(std::move(collected)); },
      [&](Asked& asked) { ask_engine(std::move(asked)); },
      [&](engine::Answer& fetched) { reads_.fetched(std::move(fetched)); },
      [&](Unserved& unserved) {
        context_.engine.remark(
            {"PMIx " + unserved.what, concat(describe(unserved.asker), " asked for ", unserved.what,
                                             " through PMIx, which upmi does not serve")});
      },
  };
  for (FromServer& message : server_.receive()) std::visit(obey, message);
}

void Generation::server_exited(const Exit& exit) {
  read_channel();
  server_.note_exit();
  context_.fail(concat("libpmix's server ", describe(exit),
                       exit.signal != 0 ? "; if no one killed it, try another version of libpmix"
                                        : "; check that libpmix is installed on that host"));
}

// libpmix asks about names, for a spawn, or for the data of a rank on another host.
void Generation::ask_engine(Asked asked) {
  const engine::Process* asker = context_.engine.roster().find(asked.asker);
  if (auto* read = std::get_if<engine::Read>(&asked.question)) {
    asker = reads_.reader_of(read->owner);
    read->generation = number_;
  } else if (auto* spawn = std::get_if<engine::Spawn>(&asked.question)) {
    for (Program& program : spawn->programs) context_.owner.clean(program.environment);
  }
  if (asker == nullptr) {
    return server_.send(engine::Answer{0, asked.call, engine::Outcome::not_found});
  }
  const std::uint64_t ticket = context_.engine.pmix().ask(asker->index, std::move(asked.question),
                                                          engine::Patience::of(asked.timeout));
  calls_[ticket] = asked.call;
}

void Generation::answer(engine::Answer answer) {
  const auto call = calls_.extract(answer.ticket);
  if (call.empty()) return reads_.answer(answer);
  answer.ticket = call.mapped();
  server_.send(std::move(answer));
}

void Generation::release(const engine::Release& release) {
  // All ranks of a namespace are in its first fence. A rank that initialises again gets the server
  // of the next generation.
  const bool is_first_fence = release.barrier.number == 1 && !release.has_failed();
  if (is_first_fence) server_.note_initialised(release.barrier.nspace);
  if (collectives_.release(release)) reads_.note_exchange(release.barrier);
}

void Generation::add_namespace(int nspace) {
  server_.add_namespace(context_.engine.roster().namespaces.at(nspace));
  hold_requests_until_up_to_date();
}

void Generation::drop_namespace(int nspace) {
  server_.drop_namespace(nspace);
  reads_.drop_namespace(nspace);
  collectives_.drop_namespace(nspace);
}

}  // namespace upmi::pmix
