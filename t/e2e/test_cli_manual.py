"""The help, the man pages and the completion agree with each other and with the parser."""

import json
import re
import shlex

import pytest

OPTION = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")
HELP = {"-h", "--help"}


def options_in(text):
    rows = re.findall(r"^  (-[^ ,]+(?:, -[^ ,]+)*)", text, re.M)
    assert rows
    return set(OPTION.findall(" ".join(rows)))


def listed_under(title, text):
    section = text.partition(f"\n{title}")[2].partition("\n\n")[0]
    names = re.findall(r"^  (\w+)", section, re.M)
    assert names
    return names


@pytest.fixture
def help_of(run, upmi):
    def page(*subject):
        result = run(upmi, "help", *subject)
        assert (result.status, result.stderr) == (0, "")
        return result.stdout

    return page


@pytest.fixture
def topics(help_of):
    return listed_under("Topics", help_of())


@pytest.fixture
def help_pages(help_of, topics):
    """Every page of the help, by the words after `upmi help`."""
    subjects = [(name,) for name in listed_under("Commands", help_of()) + topics]
    subjects += [("pmi", name) for name in listed_under("Commands", help_of("pmi"))]
    return {subject: help_of(*subject) for subject in [(), *subjects]}


@pytest.fixture
def in_page(source_dir):
    def options(page):
        text = (source_dir / "man" / page).read_text().replace("\\-", "-")
        text = re.sub(r"\\f[BIRP]", " ", text)
        return set(OPTION.findall(" ".join(re.findall(r"^\.TP\n(.*)", text, re.M))))

    return options


@pytest.fixture
def offered(run, upmi):
    """The words that a shell is given for the end of a line, after "upmi "."""

    def words(line):
        result = run(upmi, "--complete", *line.split(" "))
        assert (result.status, result.stderr) == (0, "")
        return {row.partition("\t")[0] for row in result.stdout.splitlines()[1:]}

    return words


def test_each_help_page_begins_with_examples_and_fits_a_screen(help_pages):
    for subject, page in help_pages.items():
        assert re.match(r"Examples:\n  .*upmi", page), subject
        assert max(map(len, page.splitlines())) <= 80, subject
        assert page.count("\n") <= 60 or subject in [("options",), ("mpirun",)], subject


def test_the_examples_of_upmi_start_are_accepted(help_pages, run, upmi, tmp_path):
    (tmp_path / "hosts.txt").write_text("a\nb\n")
    examples = "".join(page.partition("\n\n")[0] + "\n" for page in help_pages.values())
    lines = re.findall(r"^  (?:upmi start|upmiexec) (.*)", examples, re.M)
    assert len(lines) > 20
    # Not every machine has the GPUs and the cores that these ask for.
    topology = {"HWLOC_SYNTHETIC": "package:1 core:8 pu:1"}
    for line in set(lines):
        result = run(upmi, "start", "--dry-run", *shlex.split(line, comments=True), env=topology)
        assert result.status == 0 or "GPU" in result.stderr, (line, result.stderr)


def test_every_option_is_in_one_topic(help_of, topics):
    parts = [options_in(help_of(topic)) for topic in topics if topic != "options"]
    everything = options_in(help_of("options"))
    assert sorted(name for part in parts for name in part) == sorted(
        everything - HELP - {"--version"}
    )
    assert options_in(help_of("start")) < everything
    assert listed_under("More options", help_of("start")) == topics


def test_the_pages_name_the_options_of_help(help_of, in_page):
    assert in_page("upmi.1") == options_in(help_of())
    assert in_page("upmi-where.1") == options_in(help_of("where") + help_of("jobs"))
    documented = in_page("upmi-start.1") | in_page("upmi-placement.7") | in_page("upmi-mpirun.7")
    assert documented == options_in(help_of("options"))
    commands = listed_under("Commands", help_of("pmi"))
    assert in_page("upmi-pmi.1") == options_in("".join(help_of("pmi", each) for each in commands))


def test_upmi_1_names_every_command_and_topic(help_of, topics, source_dir):
    page = re.sub(r"\\f[BIRP]", " ", (source_dir / "man" / "upmi.1").read_text())
    assert {*listed_under("Commands", help_of()), *topics} <= set(re.findall(r"\w+", page))


def test_upmi_broker_lacks_only_the_options_that_choose_hosts(help_of, offered, in_page, run, upmi):
    accepted = offered("broker -")
    assert options_in(help_of("broker")) | in_page("upmi-broker.1") <= accepted
    lacking = options_in(help_of("options")) - accepted
    assert options_in(help_of("hosts")) <= lacking
    for option in lacking:
        assert "is an option of upmi start" in run(upmi, "broker", option, "x").stderr


@pytest.mark.parametrize("command", ["start", "where", "jobs", "pmi", "pmi barrier"])
def test_the_completion_offers_the_options_of_help(help_of, offered, command):
    subject = ["options"] if command == "start" else command.split()
    assert offered(f"{command} -") == options_in(help_of(*subject))


def test_the_completion_offers_every_command_topic_and_method(help_of, topics, offered, run, upmi):
    commands = set(listed_under("Commands", help_of()))
    assert offered("") == commands
    assert offered("help ") == commands | set(topics)
    assert offered("pmi ") == set(listed_under("Commands", help_of("pmi")))
    methods = re.findall(r"^(\w+)", run(upmi, "pmi", "methods").stdout, re.M)
    assert offered("pmi --method ") == set(methods)


def test_every_offered_value_is_accepted(offered, start):
    values = {option: offered(f"start {option} ") for option in offered("start -")}
    assert all(values[each] for each in ["--bind-to", "--launcher", "-bootstrap", "--stdin"])
    for option in values.keys() - {"-x", "-env", "-genv"}:
        for value in values[option]:
            assert start.run(option, value, "--version").status == 0, (option, value)


def test_every_page_is_installed(source_dir, build_dir):
    installed = json.loads((build_dir / "meson-info" / "intro-installed.json").read_text())
    pages = {str(page) for page in (source_dir / "man").glob("*.[1-9]")}
    assert pages and pages <= installed.keys()


def test_the_page_describes_every_field_of_the_report(start, source_dir, tmp_path):
    def names(value):
        if isinstance(value, dict):
            return set(value).union(*map(names, value.values()))
        return set().union(*map(names, value)) if isinstance(value, list) else set()

    assert start.run("--report=report.json", "--max-restarts=1", "-n", 2, "false").status == 1
    page = (source_dir / "man" / "upmi-report.5").read_text()
    section = page.partition(".SH FIELDS")[2].partition(".SH")[0]
    in_bold = re.findall(r"\w+", " ".join(re.findall(r"^\.BR? (.*)", section, re.M)))
    assert set(in_bold) == names(json.loads((tmp_path / "report.json").read_text()))
