#include "server/supervisor/linux_platform.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "libupmi/base/system.hpp"
#include "server/process/proc.hpp"

namespace upmi::supervisor {
namespace {

class SealedMemory : public engine::SharedBytes {
 public:
  explicit SealedMemory(std::string_view bytes)
      : file_(check(memfd_create("upmi-store", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                    "create shared memory")) {
    if (const int error = write_all(file_.get(), bytes)) {
      throw SystemError("fill shared memory", error);
    }
    check(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL),
          "seal shared memory");
    mapping_ = Mapping(file_.get());
  }

  std::string_view bytes() const override { return mapping_.bytes(); }
  int descriptor() const override { return file_.get(); }

 private:
  Descriptor file_;
  Mapping mapping_;
};

}  // namespace

std::shared_ptr<const engine::SharedBytes> LinuxPlatform::share(std::string_view bytes) {
  return std::make_shared<SealedMemory>(bytes);
}

std::string LinuxPlatform::process_state(int pid) { return process::process_state(pid); }

}  // namespace upmi::supervisor
