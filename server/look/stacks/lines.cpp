#include "server/look/stacks/lines.hpp"

#include <dwarf.h>

#include "libupmi/base/text.hpp"
#include "server/look/system_headers.hpp"

namespace upmi::look::stacks {
namespace {

// From the outermost inwards. dwarf_getscopes() does not look into Fortran's modules and contained
// procedures, nor into the namespaces that Clang writes.
bool find_functions(Dwarf_Die parent, Dwarf_Addr address, std::vector<Dwarf_Die>& functions) {
  Dwarf_Die child{};
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    const int tag = dwarf_tag(&child);
    const bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
    const bool may_hold_one = is_function || tag == DW_TAG_lexical_block || tag == DW_TAG_module ||
                              tag == DW_TAG_namespace || tag == DW_TAG_class_type ||
                              tag == DW_TAG_structure_type;
    if (!may_hold_one) continue;
    const bool has_address = is_function && dwarf_haspc(&child, address) > 0;
    if (has_address) functions.push_back(child);
    if (find_functions(child, address, functions) || has_address) return true;
  }
  return false;
}

std::string name_of(Dwarf_Die& function, const std::string& symbol) {
  Dwarf_Attribute attribute{};
  const char* linked =
      dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &attribute));
  const std::string demangled = linked == nullptr ? symbol : demangle(linked);
  const char* plain = dwarf_diename(&function);
  // Only a name of C++ or of a module's procedure says more than the plain one.
  return plain == nullptr || contains_any(demangled, {"::", "("}) ? demangled : plain;
}

Dwarf_Word number_of(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute{};
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

void set_source(StackFrame& frame, Dwarf_Die& unit, const char* file, int line) {
  frame.file = file == nullptr || line == 0 ? "" : file;
  Dwarf_Attribute attribute{};
  const char* folder = dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute));
  if (!frame.file.empty() && frame.file[0] != '/' && folder != nullptr && folder[0] == '/') {
    frame.file = concat(folder, '/', frame.file);
  }
  frame.line = frame.file.empty() ? 0 : line;
}

}  // namespace

std::vector<StackFrame> find_lines(StackFrame frame, Module& module) {
  frame.build = 0;
  Dwarf_Addr address = frame.address;
  std::optional<Dwarf_Die> unit = module.unit_at(address);
  if (!unit) return {frame};
  Dwarf_Line* source = dwarf_getsrc_die(&*unit, address);
  int line = 0;
  dwarf_lineno(source, &line);
  set_source(frame, *unit, dwarf_linesrc(source, nullptr, nullptr), line);

  std::vector<Dwarf_Die> functions;
  Dwarf_Files* files = nullptr;
  if (!find_functions(*unit, address, functions) ||
      dwarf_getsrcfiles(&*unit, &files, nullptr) != 0) {
    return {frame};
  }
  std::vector<StackFrame> frames;
  for (auto each = functions.rbegin(); each != functions.rend(); ++each) {
    const bool is_inlined = each + 1 != functions.rend();
    const bool is_systems = is_system_header(frame.file);
    if (!is_inlined || !is_systems) {
      frames.push_back(frame);
      frames.back().function = name_of(*each, is_inlined ? "" : frame.function);
      frames.back().in_program &= !is_systems;
    }
    set_source(frame, *unit,
               dwarf_filesrc(files, number_of(*each, DW_AT_call_file), nullptr, nullptr),
               static_cast<int>(number_of(*each, DW_AT_call_line)));
  }
  return frames;
}

}  // namespace upmi::look::stacks
