#include "plugins/foreign/foreign.hpp"

#include <dlfcn.h>

#include "libupmi/base/failure.hpp"
#include "libupmi/base/sockets.hpp"

namespace upmi::plugins {

// RTLD_GLOBAL would let the library's PMI_* stand in for an MPI library's own.
ForeignLibrary::ForeignLibrary(std::string path)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW | RTLD_NODELETE)) {
  if (handle_ == nullptr) throw Failure(UPMI_ENOMETHOD, "cannot load ", printable(dlerror()));
  if (has(drop_in_marker)) {
    throw Failure(UPMI_ENOMETHOD, path_, " is upmi's own drop-in, not a launcher's library");
  }
}

bool ForeignLibrary::has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void ForeignLibrary::expose_library_of(const char* symbol) const {
  Dl_info home{};
  void* const address = dlsym(handle_, symbol);
  if (address == nullptr || dladdr(address, &home) == 0) return;
  dlopen(home.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

ForeignLibrary::Symbol ForeignLibrary::operator[](const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) throw Failure(UPMI_ENOMETHOD, path_, " lacks ", name);
  return {address};
}

ForeignLibrary::Symbol ForeignLibrary::optional(const char* name) const {
  return {dlsym(handle_, name)};
}

void ForeignLibrary::require_advertised_place(int rank, int size) const {
  const auto launch = advertised_launch();
  if (launch && (launch->rank.value_or(rank) != rank || launch->size.value_or(size) != size)) {
    throw Failure(UPMI_ENOMETHOD, path_, " reports rank ", rank, " of ", size,
                  ", which is not the launch that ", launch->variable, " shows");
  }
}

void OnlyConnection::require_available(bool uses_pmi_fd) const {
  if (taken_) {
    throw Failure(UPMI_ESTATE, "this process has used ", method_,
                  " before, and it allows only one init; keep the first client");
  }
  if (uses_pmi_fd) inherited_socket();
}

void OnlyConnection::take(bool uses_pmi_fd) {
  taken_ = true;
  if (!uses_pmi_fd) return;
  socket_ = inherited_socket().value_or(-1);
  identity_ = socket_identity(socket_);
  if (socket_ >= 0) keep_from_children(socket_);
}

void OnlyConnection::require_intact() const { require_same_socket(socket_, identity_); }

void check_pmi(const char* function, int result) {
  if (result != 0) throw Failure(UPMI_ELAUNCHER, function, " failed with code ", result);
}

}  // namespace upmi::plugins
