#include "server/broker/inquiry_relay.hpp"

#include <unistd.h>

#include <utility>
#include <variant>

#include "libupmi/base/overloaded.hpp"
#include "server/job/codec.hpp"

namespace upmi::broker {

InquiryRelay::InquiryRelay(io::Loop& loop, Broker& broker, FindService find_service)
    : loop_(loop), broker_(broker), find_service_(std::move(find_service)) {}

void InquiryRelay::open_desk(const std::string& job_name) {
  if (desk_) return;
  desk_.emplace(loop_, launch::JobAddress{geteuid(), getppid(), job_name, true},
                [this](std::uint32_t visitor, launch::Question question) {
                  pass_up({{broker_.position().self, visitor}, std::move(question)});
                });
}

// A message that makes no sense is ignored. To drop its sender would end the job for a question.
void InquiryRelay::receive(std::string_view bytes) {
  std::optional<Inquiry> message = decode<Inquiry>(bytes);
  if (!message) return;
  std::visit(Overloaded{[&](RelayedQuestion& question) { pass_up(std::move(question)); },
                        [&](RelayedAnswer& answer) { pass_down(std::move(answer)); }},
             *message);
}

void InquiryRelay::pass_up(RelayedQuestion question) {
  const TreePosition& own = broker_.position();
  if (!own.is_root()) {
    return broker_.send_inquiry(own.parent(), encode(Inquiry(std::move(question))));
  }
  const auto reply = [this, asker = question.asker](launch::Answer answer) {
    pass_down({asker, std::move(answer)});
  };
  launch::InquiryService* service = find_service_();
  if (service == nullptr) return reply(launch::Refusal::not_running);
  service->answer(std::move(question.question), reply);
}

void InquiryRelay::pass_down(RelayedAnswer answer) {
  const TreePosition& own = broker_.position();
  if (answer.asker.broker == own.self && desk_) {
    return desk_->reply(answer.asker.visitor, answer.answer);
  }
  const int child = own.tree.next_hop(own.self, answer.asker.broker);
  if (child >= 0) broker_.send_inquiry(child, encode(Inquiry(std::move(answer))));
}

}  // namespace upmi::broker
