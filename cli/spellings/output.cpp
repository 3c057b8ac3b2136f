#include "cli/spellings/output.hpp"

#include "libupmi/base/text.hpp"
#include "server/hosts/text_file.hpp"
#include "server/output/pattern.hpp"

namespace upmi::cli::spellings {
namespace {

// Each array has one pattern for each value of Format.
constexpr std::string_view rank_labels[] = {"", "%r: ", "[%r] ", "[%j,%r]<%s>:", "[%j,%r]<%s>: "};
constexpr std::string_view time_labels[] = {"", "", "%T : ", "%c", "[%c]"};

std::string hydra_pattern(const Given& given, std::string_view codes) {
  if (output::codes_in(given.value).find_first_not_of(codes) != std::string::npos) {
    given.refuse(concat("a pattern with only %r, %g, %p, %h", codes.ends_with('t') ? ", %t" : "",
                        " and %%"));
  }
  return given.text();
}

std::string file_pattern(const Given& given) {
  std::string pattern = hydra_pattern(given, "rgph");
  // Every host would write to the same file.
  if (output::has_code(pattern, "g") && !output::has_code(pattern, "rph"))
    given.refuse("%r, %h or %p beside its %g");
  return pattern;
}

void copy_to_files(Draft& draft, const std::string& stem, std::string_view out,
                   std::string_view err) {
  OutputOptions& options = draft.spec().output;
  options.out_file = concat(stem, out);
  options.err_file = concat(stem, err);
  options.files_are_copies = true;
}

void copy_to_directory(Draft& draft, std::string_view directory) {
  copy_to_files(draft, output::as_pattern(directory) + "/%j/rank.%R/", "stdout", "stderr");
}

// Open MPI 4's "logs:nocopy,nojobid".
void set_output_directory(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view rest = text;
  const std::string_view directory = take_until(rest, ':');
  copy_to_directory(draft, directory);
  const std::string qualifiers = lower_case(rest);
  if (contains_any(qualifiers, {"nojobid"})) {
    copy_to_files(draft, output::as_pattern(directory) + "/rank.%r/", "stdout", "stderr");
  }
  for (const std::string_view each : split(qualifiers, ',')) {
    if (each != "nocopy" && each != "nojobid") given.refuse("nocopy or nojobid after its colon");
    if (each == "nocopy") draft.spec().output.files_are_copies = false;
  }
}

// Open MPI 5's "--output tag,timestamp,dir=logs:nocopy".
void set_output(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view qualifiers = text;
  for (std::string_view value : split(take_until(qualifiers, ':'), ',')) {
    const std::string word = lower_case(take_until(value, '='));
    if (word == "tag") {
      draft.labels = Format::open_mpi_5;
    } else if (word.starts_with("time")) {
      draft.timestamps = Format::open_mpi_5;
    } else if (word.starts_with("merge")) {
      draft.spec().output.merged = true;
    } else if (word.starts_with("dir") && !value.empty()) {
      copy_to_directory(draft, value);
    } else if (word.starts_with("file") && !value.empty()) {
      copy_to_files(draft, output::as_pattern(value) + ".%j.%R", ".out", ".err");
    } else {
      given.refuse("tag, timestamp, merge, dir=DIR or file=NAME");
    }
  }
  if (!qualifiers.empty() && lower_case(qualifiers) != "nocopy")
    given.refuse("nocopy after its colon");
  if (!qualifiers.empty()) draft.spec().output.files_are_copies = false;
}

}  // namespace

OptionTable output_options(Draft& draft) {
  OutputOptions& options = draft.spec().output;
  return {
      {"-prepend-rank", "", "Start each line with \"[RANK] \".",
       [&](const Given&) { draft.labels = Format::hydra; }},
      {"--tag-output", "", "Start each line with \"[1,RANK]<stdout>:\".",
       [&](const Given&) { draft.labels = Format::open_mpi_4; }},
      {"-prepend-pattern", "PATTERN", "Start each line with this; %r is the rank.",
       [&](const Given& given) { options.label = hydra_pattern(given, "rgpht"); }},
      {"--timestamp-output", "", "Start each line with the time.",
       [&](const Given&) { draft.timestamps = Format::open_mpi_4; }},
      {"-prepend-timestamp", "", "The same, in Intel's format.",
       [&](const Given&) { draft.timestamps = Format::hydra; }},
      {"--merge-stderr-to-stdout", "", "Send both streams to standard output.",
       [&](const Given&) { options.merged = true; }},
      {"-outfile-pattern", "PATTERN", "Send standard output to these files.",
       [&](const Given& given) { options.out_file = file_pattern(given); }},
      {"-errfile-pattern", "PATTERN", "The same for standard error.",
       [&](const Given& given) { options.err_file = file_pattern(given); }},
      {"--output-filename, --output-directory", "DIR",
       "Copy output to DIR/1/rank.N/stdout and stderr.",
       [&](const Given& given) { set_output_directory(draft, given); }},
      {"--output", "WHAT", "The same, as tag, timestamp, merge, dir=DIR or file=NAME.",
       [&](const Given& given) { set_output(draft, given); }},
  };
}

std::string label_pattern(const Draft& draft) {
  const std::string& chosen = draft.request.spec.output.label;
  std::string rank(chosen.empty() ? rank_labels[static_cast<int>(draft.labels)] : chosen);
  // Open MPI's timestamp runs into its tag, which it never leaves out altogether.
  if (draft.timestamps >= Format::open_mpi_4 && rank.empty()) {
    rank = draft.timestamps == Format::open_mpi_4 ? "<%s>:" : "<%s>: ";
  } else if (draft.timestamps >= Format::open_mpi_4 && !rank.starts_with("[%j")) {
    rank.insert(0, " ");
  }
  return concat(time_labels[static_cast<int>(draft.timestamps)], rank);
}

}  // namespace upmi::cli::spellings
