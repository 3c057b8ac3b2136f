#include "server/broker/root_run.hpp"

#include <utility>

namespace upmi::broker {

RootRun::RootRun(Setup setup)
    : input_(setup.loop, setup.broker, setup.job, &setup.user.input()),
      children_(
          setup.broker, setup.job.spec.rules,
          {.tell_engine = [this](const auto& news) { root_.supervisor().tell(news); },
           .has_had_ranks = [this](int child) { return root_.supervisor().has_had_ranks(child); },
           .sink = [&user = setup.user]() -> output::Sink& { return user.console(); },
           .input_taken = [this](const InputTaken& taken) { input_.pass_up(taken); },
           .note_for_next_run = std::move(setup.note_for_next_run)}),
      root_(setup.loop, setup.user, setup.job,
            {setup.broker.position().tree, 0, setup.broker.position().host, {}, input_.open()},
            {.to_children = [this](engine::ToChildren down) { children_.send(std::move(down)); },
             .other_child_exited = std::move(setup.other_child_exited)},
            {.console_has_room = [this] { children_.repay(); },
             .arrived = [this] { return children_.are_done(); },
             .loss = [this] { return children_.output_loss(); }}) {}

}  // namespace upmi::broker
