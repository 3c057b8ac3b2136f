#include "server/mpi/search.hpp"

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "libupmi/base/text.hpp"

namespace upmi::mpi {
namespace {

std::string with_origin(std::string_view folders, const std::string& file) {
  char resolved[PATH_MAX];
  if (folders.find('$') == std::string_view::npos || realpath(file.c_str(), resolved) == nullptr) {
    return std::string{folders};
  }
  const std::string_view origin{resolved, std::strrchr(resolved, '/')};
  std::string result;
  for (std::string_view folder : split(folders, ':')) {
    if (!result.empty()) result += ':';
    for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"}) {
      if (!folder.starts_with(token)) continue;
      result += origin;
      folder.remove_prefix(token.size());
    }
    result += folder;
  }
  return result;
}

// The layout of glibc's ld.so.cache.
constexpr std::string_view cache_magic = "glibc-ld.so.cache1.1";
constexpr std::size_t cache_header_size = 48;
struct CacheEntry {
  std::uint32_t flags;
  std::uint32_t name;  // Both are offsets from the magic.
  std::uint32_t path;
  std::uint32_t unused[3];
};

Mapping map_cache() try {
  return Mapping{Descriptor{open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC)}.get()};
} catch (const SystemError&) {
  return {};
}

std::string_view text_at(std::string_view bytes, std::size_t offset) {
  bytes.remove_prefix(std::min(offset, bytes.size()));
  return take_until(bytes, '\0');
}

}  // namespace

std::optional<std::string_view> variable_for(const Program& program, const char* name) {
  std::optional<std::string_view> value;
  if (const char* inherited = std::getenv(name)) value = inherited;
  for (std::string_view entry : program.environment) {
    if (take_until(entry, '=') == name) value = entry;
  }
  return value;
}

std::optional<process::FoundProgram> find_command(const Program& program,
                                                  std::string_view command) {
  return process::find_program(command, program.directory, variable_for(program, "PATH"));
}

std::optional<LinkedFile> LibrarySearch::find(const std::string& name, const LinkedFile& user) {
  std::string rpath = user.inherited_rpath;
  const bool has_runpath = !user.elf.runpath().empty();
  if (!has_runpath && !user.elf.rpath().empty()) {
    rpath = concat(with_origin(user.elf.rpath(), user.path), rpath.empty() ? "" : ":", rpath);
  }
  std::optional<LinkedFile> found;
  if (name.find('/') != std::string::npos) {
    found = try_path(name, user);
  } else {
    const auto library_path = variable_for(program_, "LD_LIBRARY_PATH").value_or("");
    if (!has_runpath) found = try_folders(rpath, name, user);
    if (!found) found = try_folders(library_path, name, user);
    if (!found) found = try_folders(with_origin(user.elf.runpath(), user.path), name, user);
    if (!found) found = try_cache(name, user);
    if (!found) found = try_folders("/lib64:/usr/lib64:/lib:/usr/lib", name, user);
  }
  if (found) found->inherited_rpath = std::move(rpath);
  return found;
}

std::optional<LinkedFile> LibrarySearch::try_path(std::string_view path, const LinkedFile& user) {
  if (tries_left_ == 0) return std::nullopt;
  --tries_left_;
  // A rank changes directory before the dynamic linker runs.
  std::string whole = std::filesystem::path(program_.directory) / path;
  auto elf = ElfFile::open(whole);
  if (!elf || elf->machine() != user.elf.machine()) return std::nullopt;
  return LinkedFile{std::move(whole), std::move(*elf)};
}

std::optional<LinkedFile> LibrarySearch::try_folders(std::string_view folders,
                                                     const std::string& name,
                                                     const LinkedFile& user) {
  while (!folders.empty() && tries_left_ > 0) {
    const std::string_view folder = take_until(folders, ':');
    if (auto found = try_path(concat(folder.empty() ? "." : folder, '/', name), user)) return found;
  }
  return std::nullopt;
}

std::optional<LinkedFile> LibrarySearch::try_cache(const std::string& name,
                                                   const LinkedFile& user) {
  if (!cache_) cache_ = map_cache();
  std::string_view cache = cache_->bytes();
  // Before glibc 2.32, a table in an older layout came first.
  cache.remove_prefix(std::min(cache.find(cache_magic), cache.size()));
  if (cache.size() < cache_header_size) return std::nullopt;
  std::uint32_t count = 0;
  std::memcpy(&count, cache.data() + cache_magic.size(), sizeof count);
  if (count > (cache.size() - cache_header_size) / sizeof(CacheEntry)) return std::nullopt;
  for (std::size_t index = 0; index < count; ++index) {
    CacheEntry entry{};
    std::memcpy(&entry, cache.data() + cache_header_size + index * sizeof entry, sizeof entry);
    if (text_at(cache, entry.name) != name) continue;
    if (auto found = try_path(text_at(cache, entry.path), user)) return found;
  }
  return std::nullopt;
}

}  // namespace upmi::mpi
