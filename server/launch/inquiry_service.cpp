#include "server/launch/inquiry_service.hpp"

#include <unistd.h>

#include <utility>

namespace upmi::launch {
namespace {

// Each question has every rank sampled, and somebody may ask on a thousand hosts at once.
constexpr int most_under_way = 16;

}  // namespace

InquiryService::InquiryService(io::Loop& loop, std::string job_name, Hooks hooks)
    : job_name_(std::move(job_name)),
      hooks_(std::move(hooks)),
      desk_(loop, {geteuid(), getppid(), job_name_},
            [this](std::uint32_t visitor, Question question) {
              answer(std::move(question),
                     [this, visitor](const Answer& found) { desk_.reply(visitor, found); });
            }) {}

void InquiryService::answer(Question question, std::function<void(Answer)> reply) {
  if (!question) return reply(hooks_.listing());
  if (under_way_ == most_under_way) return reply(Refusal::busy);
  ++under_way_;
  hooks_.ask_where(std::move(*question),
                   [this, reply = std::move(reply)](std::optional<Whereabouts> where) {
                     --under_way_;
                     reply(where ? Answer(std::move(*where)) : Refusal::not_running);
                   });
}

}  // namespace upmi::launch
