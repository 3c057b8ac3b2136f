#include "cli/topics.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>

#include "cli/help.hpp"
#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"

namespace upmi::cli {
namespace {

struct Topic {
  std::string_view name;
  std::string_view summary;
  std::string_view examples;
  std::string_view about;
  std::string_view manual;
};

constexpr std::string_view every_option = "options";

constexpr Topic topics[] = {
    {"programs", "Several programs in one job, their variables and directories.", R"(
  upmi start -n 4 -x OMP_NUM_THREADS=2 ./app input.dat
  upmi start -n 1 -wdir run ./server : -n 7 -env ROLE worker ./worker
  upmi start -n 4 --torch python3 train.py
)",
     R"(
Options come before the program, and everything after the program is its own
arguments. A ":" starts another program of the same job, whose ranks are
numbered after those of the first. After "--", a ":" is an ordinary argument.
-x holds for all ranks, but after a ":" only for the program that follows.
)",
     "upmi-start(1) and upmi-environment(7)"},

    {"hosts", "Run on several hosts, over ssh or under a scheduler.", R"(
  upmi start -H node1,node2 hostname           # one rank on each host
  upmi start -H node1:4,node2:8 ./app          # 4 ranks and 8 ranks
  upmi start -H 'node[01-16]' --ppn 8 ./app    # 8 ranks on each of 16 hosts
  upmi start -f hosts.txt --dry-run ./app      # only show where ranks would go
)",
     R"(
If you name no hosts, the job runs in the scheduler's allocation, or else on
this host. A slot is room for one rank: node1:4 gives node1 four slots. Each
program of a job may have hosts of its own.

ssh must log in to each host without asking for a password. upmi, your program
and the current directory must have the same paths there as here.
)",
     "upmi-hosts(7)"},

    {"placement", "Which host, cores and GPUs each rank gets.", R"(
  upmi start -n 4 -c 2 --report-bindings ./app  # 2 cores each, and show which
  upmi start -n 8 --gpus-per-rank 1 ./app       # one GPU each, and cores nearby
  upmi start -H a,b -n 4 --map-by node ./app    # ranks 0,2 on a and 1,3 on b
)",
     R"(
A slot is room for one rank on a host. Ranks fill the slots of one host before
those of the next. They are bound to cores only if you ask for cores or GPUs.
)",
     "upmi-placement(7)"},

    {"output", "Labels, log files, standard input, colour and the JSON report.", R"(
  upmi start -n 4 --label ./app                # "2: " before rank 2's lines
  upmi start -n 4 --output-dir logs ./app      # logs/0.out, logs/0.err, ...
  upmi start -n 4 --report job.json ./app      # how the job ended, for a script
)",
     R"(
The ranks' output arrives on upmi's standard output and standard error. upmi's
own messages go to standard error, and start with "upmi: ". On a terminal, the
lines that say why a job failed are in colour. Set NO_COLOR=1 to turn that off.
)",
     "upmi-output(7) and upmi-report(5)"},

    {"hangs", "Find a deadlock, and set time limits.", R"(
  upmi where                                   # where is my running job?
  upmi start -n 4 --deadlock-timeout 1m ./app  # show a deadlock, and end it
  upmi start -n 4 --silence-timeout 10m ./app  # for any program that prints
  upmi start -n 4 --timeout 2h ./app
)",
     R"(
There is no limit by default. A job that reaches a limit ends with status 124,
and upmi shows where its ranks were. Compile with -g to see files and lines.
A TIME is like 500ms, 30s, 1h30m, 2d or 01:30:00. A bare number counts seconds.

Gloo is PyTorch's library for communication between CPUs. In a PMI barrier, the
ranks wait for each other through upmi, as they do during MPI_Init.
)",
     "upmi-where(1) and upmi-verdict(7)"},

    {"failures", "Find a crash, and choose how a failed job is stopped.", R"(
  upmi start -n 4 --trace-crashes ./app        # the file and line of a crash
  upmi start -n 4 --grace 30s ./app            # time to save before the kill
  upmi start -n 4 --keep-going ./task          # ranks that work independently
)",
     R"(
By default, the first rank that fails ends the job. upmi kills the other ranks,
says which rank failed and why, and exits with that rank's status: 128+N if the
rank died of signal N.
)",
     "upmi-verdict(7) and upmi-signals(7)"},

    {"recovery", "Restart a failed job, with spare hosts and health checks.", R"(
  upmi start -n 4 --max-restarts 3 ./app
  upmi start -H a:4,b:4,c:4 -n 8 --max-restarts 3 ./app   # c is a spare
  upmi start -H a,b,c -n 2 --health-check nvidia-smi ./app
)",
     R"(
A restart runs all ranks again from their beginning, so the program has to save
and load its own checkpoints. The default is no restart.

A host that has no rank is a spare. To get one, give each host's slots and ask
for fewer ranks, so that a host is left over; --dry-run names the spares. A
spare replaces a host that is lost, fails its health check, or has the first
rank to fail in two attempts in a row.
)",
     "upmi-recovery(7)"},

    {"network", "Interfaces, ports and timeouts between hosts.", R"(
  upmi start -H a,b --interface ib0 ./app            # choose the network
  upmi start -H a,b --port-range 50000-50100 ./app   # through a firewall
)",
     R"(
A job on several hosts has one upmi process, called a broker, on each host. The
brokers connect to each other over TCP, in a tree. They carry the output and
the news of a failure, but not the program's own messages.
)",
     "upmi-hosts(7) and upmi-broker(1)"},

    {"mpirun", "The options of Open MPI, MPICH and Intel MPI that upmi takes.", R"(
  upmiexec -np 8 --map-by ppr:4:node --bind-to core ./app
  upmiexec -n 8 -ppn 4 -genv OMP_NUM_THREADS 2 ./app
)",
     R"(
Put upmiexec in place of mpiexec or mpirun, and keep the options. Where the
right column shows an option, the two mean the same. If upmi refuses another
launcher's option, it says what to use instead.
)",
     "upmi-mpirun(7)"},

    {every_option, "Every option of upmi start.", R"(
  upmi help options | grep -A2 timeout
)",
     R"(
Any option may have one dash or two, and its value may follow a space or a "=".
A TIME is like 500ms, 30s, 1h30m, 2d or 01:30:00. A bare number counts seconds.
upmi broker takes the same options, except those that choose hosts.
)",
     "upmi-start(1)"},
};

// Whether `text` has `word` or its plural as a whole word. Both are in lower case.
bool has_word(std::string_view text, std::string_view word) {
  const auto is_letter = [&](std::size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  for (std::size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) {
    std::size_t end = at + word.size();
    if (text.substr(end).starts_with('s')) ++end;
    if ((at == 0 || !is_letter(at - 1)) && !is_letter(end)) return true;
  }
  return false;
}

}  // namespace

std::vector<std::string_view> topic_names() {
  std::vector<std::string_view> names;
  for (const Topic& topic : topics) names.push_back(topic.name);
  return names;
}

std::string list_of_topics(std::string_view except) {
  std::string out;
  for (const Topic& topic : topics) {
    if (topic.name != except) out += list_entry(topic.name, topic.summary);
  }
  return out;
}

std::string topics_that_mention(std::string_view word, const OptionTable& options) {
  std::string out;
  if (word.size() < 3) return out;
  for (const Topic& topic : topics) {
    if (topic.name == every_option) continue;
    const std::string text =
        concat(topic.summary, topic.examples, topic.about, option_sections(options, topic.name));
    if (has_word(lower_case(text), lower_case(word)))
      append(out, out.empty() ? "; see" : " or", " upmi help ", topic.name);
  }
  return out;
}

std::optional<std::string> topic_page(std::string_view name, const OptionTable& options) {
  const Topic* topic = std::ranges::find(topics, name, &Topic::name);
  if (topic == std::end(topics)) return std::nullopt;
  return concat(examples_section(topic->examples), '\n', trim(topic->about), '\n',
                option_sections(options, name == every_option ? "" : name),
                "\nThe manual has more: ", topic->manual, ".\n");
}

}  // namespace upmi::cli
