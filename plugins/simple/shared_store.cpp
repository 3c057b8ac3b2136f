#include "plugins/simple/shared_store.hpp"

#include <string>

#include "libupmi/wire/fast.hpp"
#include "libupmi/wire/pmi1.hpp"
#include "libupmi/wire/segment.hpp"
#include "plugins/common/table.hpp"

namespace upmi::plugins::simple {

void SharedStore::exchange(Link& link, std::span<const upmi_entry> entries,
                           upmi_deadline deadline) {
  std::size_t size = 0;
  for (const upmi_entry& entry : entries) {
    size += wire::fast::encoded_size({view(entry.key), view(entry.value)});
  }
  std::string batch = wire::pmi1::line(wire::fast::barrier_request, "bytes", size);
  batch.reserve(batch.size() + size);
  for (const upmi_entry& entry : entries) {
    wire::fast::append_record(batch, {view(entry.key), view(entry.value)});
  }
  const wire::Fields& reply =
      accepted(link.request(batch, wire::fast::barrier_reply, deadline), "the barrier");

  const std::vector<Descriptor> files = link.requester().channel().take_descriptors();
  const auto keep = static_cast<std::size_t>(number_in(reply, "keep"));
  if (keep > segments_.size() || reply.number<std::size_t>("segments") != files.size()) {
    throw Failure(UPMI_ELAUNCHER,
                  "the launcher's shared memory did not arrive whole; set UPMI_FAST_PATH=0 if "
                  "something relays PMI_FD");
  }
  segments_.resize(keep);
  for (const Descriptor& file : files) segments_.emplace_back(file.get());
  is_complete_ = true;
}

std::optional<std::string_view> SharedStore::find(std::string_view key) const {
  for (std::size_t above = segments_.size(); above > 0; --above) {
    if (const auto value = wire::segment::find(segments_[above - 1].bytes(), key)) return value;
  }
  return std::nullopt;
}

}  // namespace upmi::plugins::simple
