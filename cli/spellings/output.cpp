// Other launchers' options for the ranks' output. Tools parse that output, so each option prints
// the format of its own launcher.
#include <utility>

#include "cli/spellings/spellings.hpp"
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

// Open MPI 4's "logs:nocopy,nojobid".
void set_output_directory(Draft& draft, const Given& given) {
  const std::string text = given.text();
  std::string_view rest = text;
  const std::string directory = output::as_pattern(take_until(rest, ':'));
  const std::string qualifiers = lower_case(rest);
  const bool has_job_id = !contains_any(qualifiers, {"nojobid"});
  copy_to_files(draft, directory + (has_job_id ? "/%j/rank.%R/" : "/rank.%r/"), "stdout", "stderr");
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
      copy_to_files(draft, output::as_pattern(value) + "/%j/rank.%R/", "stdout", "stderr");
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
      {"-prepend-rank", "", "Start each line with \"[RANK] \".", sets(draft.labels, Format::hydra)},
      {"--tag-output", "", "Start each line with \"[1,RANK]<stdout>:\".",
       sets(draft.labels, Format::open_mpi_4)},
      {"-prepend-pattern", "PATTERN", "Start each line with this; %r is the rank.",
       [&](const Given& given) { options.label = hydra_pattern(given, "rgpht"); }},
      {"--timestamp-output", "", "Start each line with the time.",
       sets(draft.timestamps, Format::open_mpi_4)},
      {"-prepend-timestamp", "", "Start each line with the time, in Intel's format.",
       sets(draft.timestamps, Format::hydra)},
      {"--merge-stderr-to-stdout", "", "Send both streams to standard output.",
       sets(options.merged)},
      {"-outfile-pattern", "PATTERN", "Send standard output to these files.",
       stores(options.out_file, file_pattern)},
      {"-errfile-pattern", "PATTERN", "Send standard error to these files.",
       stores(options.err_file, file_pattern)},
      {"--output-filename, --output-directory", "DIR",
       "Copy output to DIR/1/rank.N/stdout and stderr.", draft.calls(set_output_directory)},
      {"--output", "WHAT", "Open MPI 5's tag, timestamp, merge, dir=DIR or file=NAME.",
       draft.calls(set_output), one_of("tag timestamp merge")},
  };
}

void settle_output(Draft& draft) {
  OutputOptions& options = draft.spec().output;
  std::string rank(options.label.empty() ? rank_labels[static_cast<int>(draft.labels)]
                                         : options.label);
  // Open MPI puts no space after its timestamp, and always follows it with the stream's name.
  if (draft.timestamps >= Format::open_mpi_4 && rank.empty()) {
    rank = draft.timestamps == Format::open_mpi_4 ? "<%s>:" : "<%s>: ";
  } else if (draft.timestamps >= Format::open_mpi_4 && !rank.starts_with("[%j")) {
    rank.insert(0, " ");
  }
  options.label = concat(time_labels[static_cast<int>(draft.timestamps)], rank);

  if (options.directory.empty()) return;
  if (!options.out_file.empty() || !options.err_file.empty()) {
    throw UsageError(
        "--output-dir and another option both name files for the output; leave one out");
  }
  // Ranks that write to their files by themselves would get no timestamps.
  if (draft.timestamps != Format::none) {
    const std::string stem = output::as_pattern(std::exchange(options.directory, {})) + "/%r";
    options.out_file = stem + ".out";
    options.err_file = stem + ".err";
  }
}

}  // namespace upmi::cli::spellings
