// The methods that are linked into the library.
#pragma once

#include <upmi/plugin.h>

namespace upmi::plugins {

extern const upmi_plugin simple_table;
extern const upmi_plugin libpmi2_table;
extern const upmi_plugin libpmi_table;
extern const upmi_plugin torchrun_table;
extern const upmi_plugin single_table;

// What the drop-ins use in place of `simple_table`.
extern const upmi_plugin simple_table_for_libpmi;
extern const upmi_plugin simple_table_for_libpmi2;

}  // namespace upmi::plugins
