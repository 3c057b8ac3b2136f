#include "t/sim/client.hpp"

#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/pmi2.hpp"
#include "libupmi/wire/segment.hpp"

namespace upmi::sim {

using wire::pmi1::line;
using wire::pmi2::Frame;

std::string Client::request(const Step& step) {
  if (step.what == Do::init) {
    batch_.clear();
    segments_.clear();
    mapped_ = false;
    return line("init", "pmi_version", static_cast<Wire>(step.number) == Wire::pmi2 ? 2 : 1);
  }
  if (step.what == Do::babble) return "cmd=frobnicate\n";
  if (wire_ == Wire::fast && step.what == Do::put) {
    batch_.push_back(step);
    return {};
  }
  if (mapped_ && step.what == Do::get) {
    oracle_.got(rank_, step.key, find_mapped(step.key));
    return {};
  }
  return wire_ == Wire::pmi2 ? pmi2_request(step) : pmi1_request(step);
}

std::string Client::pmi1_request(const Step& step) const {
  switch (step.what) {
    case Do::put:
      return line("put", "key", step.key, "value", step.value);
    case Do::get:
      return line("get", "key", step.key);
    case Do::publish:
      return line("publish_name", "service", step.key, "port", step.value);
    case Do::lookup:
      return line("lookup_name", "service", step.key);
    case Do::finalize:
      return mapped_ ? line("finalize", wire::fast::runtime_field, 1) : line("finalize");
    case Do::abort:
      return line("abort", "exitcode", step.number);
    default:
      break;
  }
  if (wire_ != Wire::fast) return line("barrier_in");
  std::string records;
  for (const Step& put : batch_) wire::fast::append_record(records, {put.key, put.value});
  return line(wire::fast::barrier_request, "bytes", records.size()) + records;
}

std::string Client::pmi2_request(const Step& step) const {
  switch (step.what) {
    case Do::put:
      return Frame("kvs-put").add("key", step.key).add("value", step.value).bytes();
    case Do::get:
      return Frame("kvs-get").add("key", step.key).bytes();
    case Do::ring:
      return Frame("ring").add("ring-left", -rank_).add("ring-right", rank_).bytes();
    case Do::put_attribute:
      return Frame("info-putnodeattr").add("key", step.key).add("value", step.value).bytes();
    case Do::await_attribute:
      return Frame("info-getnodeattr").add("key", step.key).add("wait", "TRUE").bytes();
    case Do::publish:
      return Frame("name-publish").add("name", step.key).add("port", step.value).bytes();
    case Do::lookup:
      return Frame("name-lookup").add("name", step.key).bytes();
    case Do::finalize:
      return Frame("finalize").bytes();
    case Do::abort:
      return Frame("abort").add("exitcode", step.number).bytes();
    default:
      return Frame("kvs-fence").bytes();
  }
}

void Client::sent(const Step& step) {
  if (step.what == Do::init) wire_ = static_cast<Wire>(step.number);
  if (step.what == Do::barrier) {
    for (const Step& put : std::exchange(batch_, {})) oracle_.sent(rank_, put);
  }
  oracle_.sent(rank_, step);
}

std::optional<std::string_view> Client::find_mapped(std::string_view key) const {
  std::optional<std::string_view> topmost;
  for (const auto& segment : segments_) {
    if (const auto value = wire::segment::find(segment->bytes(), key)) topmost = value;
  }
  return topmost;
}

void Client::hear(const Step& step, const engine::Reply& reply) {
  const bool framed = wire_ == Wire::pmi2 && step.what != Do::init;
  std::string body =
      framed ? reply.bytes.substr(wire::pmi2::header_size) : std::string(trim(reply.bytes));
  wire::Fields fields;
  expect(framed ? wire::pmi2::parse_body(body, fields) : wire::pmi1::parse_line(body, fields),
         "rank ", rank_, " got a malformed reply");
  const auto check = [&](bool holds) {
    expect(holds, "wrong data: rank ", rank_, " got ", quote(reply.bytes));
  };
  const bool succeeded = fields.number("rc") == 0;

  if (step.what == Do::get) return oracle_.got(rank_, step.key, fields.find("value"));
  if (step.what == Do::barrier || step.what == Do::ring) oracle_.released(rank_);
  // A ring meets a fence if some rank has forgotten a barrier.
  check(succeeded || (step.what == Do::ring && oracle_.has_mishaps()));
  if (step.what == Do::ring && succeeded) {
    check(fields.number("ring-left") == (rank_ + size_ - 1) % size_ &&
          fields.number("ring-right") == -((rank_ + 1) % size_));
  } else if (step.what == Do::lookup) {
    check(fields.find("port") == step.value);
  } else if (step.what == Do::await_attribute) {
    oracle_.got_attribute(rank_);
    check(fields.find("value") == step.value);
  } else if (step.what == Do::barrier && wire_ == Wire::fast) {
    const auto keep = fields.number<std::size_t>("keep");
    check(keep && *keep <= segments_.size());
    segments_.resize(*keep);
    segments_.insert(segments_.end(), reply.attachments.begin(), reply.attachments.end());
    mapped_ = true;
  }
}

}  // namespace upmi::sim
