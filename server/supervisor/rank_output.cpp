#include "server/supervisor/rank_output.hpp"

#include "libupmi/base/text.hpp"
#include "server/supervisor/limits.hpp"

namespace upmi::supervisor {
namespace {

using output::Stream;

constexpr std::size_t most_notices_held = std::size_t{4} << 20;

Stream stream_of_errors(const JobSpec& spec) {
  return spec.output.merged ? Stream::out : Stream::err;
}

output::OutputRelay::Style style_for(const Job& job, const output::PatternFacts& facts,
                                     Stream stream) {
  const std::optional<Terminal>& terminal =
      stream == Stream::out ? job.out_terminal : job.err_terminal;
  return {job.spec.output.label, facts, job.spec.output.files_are_copies, terminal.has_value(),
          stream == stream_of_errors(job.spec)};
}

}  // namespace

RankOutput::RankOutput(io::Loop& loop, const Job& job, const output::PatternFacts& facts,
                       output::Sink& sink, const std::function<void()>& on_closed)
    : spec_(job.spec),
      host_name_(printable(facts.host)),
      sink_(sink),
      doorbell_(loop, [this] { redirect_refused_output(); }),
      files_(doorbell_.button()),
      out_(loop, sink, files_, Stream::out, style_for(job, facts, Stream::out), on_closed),
      err_(loop, sink, files_, Stream::err, style_for(job, facts, Stream::err), on_closed),
      direct_files_(loop),
      file_check_(loop, [this] { check_files(); }) {}

void RankOutput::add(const RankId& rank, std::array<StreamEnd, 2>& streams) {
  for (const Stream stream : output::streams) {
    StreamEnd& end = streams[index_of(stream)];
    relay(stream).add(rank, std::move(end.pipe), std::move(end.file));
    if (end.direct && !end.direct->is_observable() && spec_.rules.silence_timeout &&
        !std::exchange(has_told_of_unobservable_, true)) {
      say(concat("--silence-timeout cannot end this job: the output of ", describe(rank), " on ",
                 host_name_, " goes to a FIFO or a device; give --output-dir plain files"));
    }
    direct_files_.add(rank, stream, std::move(end.direct));
  }
}

void RankOutput::forget(int nspace) {
  relay(stream_of_errors(spec_)).forget_tails(nspace);
  direct_files_.forget(nspace);
}

void RankOutput::check(const std::function<void(bool)>& then) {
  const bool has_read = std::exchange(bytes_at_check_, bytes_read()) != bytes_read();
  direct_files_.check([then, through_upmi = has_read || is_held_back()](bool any_file_changed) {
    then(through_upmi || any_file_changed);
  });
}

void RankOutput::read_tail(const RankId& rank,
                           const std::function<void(const output::Tail&)>& then) {
  const Stream stream = stream_of_errors(spec_);
  if (!direct_files_.read_tail(rank, stream, then)) then(relay(stream).tail_of(rank));
}

// A trace or a log cannot wait for a reader that has stalled, and must not pile up either.
bool RankOutput::has_room_for(Stream stream, std::string_view text) {
  std::size_t& held = notices_held_[index_of(stream)];
  const std::size_t before = held;
  held = sink_.full(stream) ? held + text.size() : 0;
  if (before < most_notices_held && held >= most_notices_held) {
    sink_.say(concat("on ", host_name_, ": ", most_notices_held >> 20,
                     " MiB of notices and trace lines wait for the reader of standard ",
                     stream == Stream::out ? "output" : "error",
                     ", so further ones are dropped until it catches up; to keep them all, "
                     "redirect that stream to a file"));
  }
  return held < most_notices_held;
}

void RankOutput::say(std::string_view text) {
  if (has_room_for(Stream::err, text)) sink_.say(text);
}

void RankOutput::print(const RankId& rank, Stream stream, std::string_view text) {
  if (has_room_for(stream, text)) relay(stream).print(rank, text);
}

void RankOutput::redirect_refused_output() {
  for (const auto& [file, author, bytes] : files_.take_refusals()) {
    if (failed_files_.insert(file->name).second) {
      sink_.say(concat("on ", host_name_, ": ",
                       SystemError("write " + file->name, file->error).what(),
                       "; the rest of that output goes to upmi's own"));
    }
    if (!spec_.output.files_are_copies) sink_.write(file->stream, author, bytes);
  }
  resume();
}

void RankOutput::resume() {
  out_.resume();
  err_.resume();
  if (state_ != State::finishing) return;
  const bool out_is_read = out_.finish();
  if (err_.finish() && out_is_read) state_ = State::read;
}

std::map<std::string, RankId> RankOutput::open_pipes() const {
  auto pipes = out_.open_pipes();
  pipes.merge(err_.open_pipes());
  return pipes;
}

void RankOutput::finish() {
  state_ = State::finishing;
  resume();
  check_files();
}

void RankOutput::check_files() {
  if (is_passed_on()) return;
  file_check_.start(limits::stalled_file);
  if (!files_.has_stalled()) return;
  const std::string file = concat(files_.current_file(), " on ", host_name_);
  if (is_hurried_) {
    sink_.say(concat("gave up on writing ", file,
                     ", so the end of the output is missing from the ranks' files on that host"));
    files_.give_up();
    resume();
  } else if (spec_.rules.notice_after && !std::exchange(has_explained_wait_, true)) {
    sink_.say(concat("waiting to write the rest of the output to ", file,
                     "; check its file system, or press Ctrl-C twice to give up"));
  }
}

}  // namespace upmi::supervisor
