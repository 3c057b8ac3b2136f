// One visitor for std::visit, made of a lambda for each alternative.
#pragma once

namespace upmi {

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace upmi
