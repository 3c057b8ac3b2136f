"""--help, the man pages and the completion agree with each other and with the parser."""

import json
import re

import pytest

OPTION = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*")


@pytest.fixture
def in_help(run, upmi):
    def options(*command):
        rows = re.findall(r"^  (-[^ ,]+(?:, -[^ ,]+)*)", run(upmi, *command, "--help").stdout, re.M)
        assert rows
        return set(OPTION.findall(" ".join(rows)))

    return options


@pytest.fixture
def in_page(source_dir):
    def options(page, without=None):
        text = (source_dir / "man" / page).read_text().replace("\\-", "-")
        text = re.sub(r"\\f[BIRP]", " ", text)
        if without:
            text = re.sub(rf"^\.SS {without}\n.*?(?=^\.S[SH])", "", text, flags=re.M | re.S)
        return set(OPTION.findall(" ".join(re.findall(r"^\.TP\n(.*)", text, re.M))))

    return options


@pytest.fixture
def complete(run, upmi, source_dir, build_dir):
    """What bash offers at the end of a line."""

    def offers(line):
        script = (
            'source "$1"; COMP_LINE=$2 COMP_POINT=${#2}; PATH=$3:$PATH; _upmi;'
            'printf "%s\\n" "${COMPREPLY[@]}"'
        )
        files = source_dir / "cli" / "upmi.bash"
        result = run("bash", "-c", script, "-", files, line, build_dir / "cli")
        assert (result.status, result.stderr) == (0, "")
        return set(result.stdout.split())

    return offers


def test_the_pages_name_the_options_of_help(in_help, in_page):
    assert in_page("upmi.1") == in_help()
    assert in_page("upmi-where.1") == in_help("where") | in_help("jobs")
    elsewhere = in_page("upmi-placement.7") | in_page("upmi-mpirun.7")
    assert in_page("upmi-start.1") | elsewhere == in_help("start")
    shared = in_page("upmi-start.1", without="Hosts") - {"--version"}
    assert in_page("upmi-broker.1") | shared == in_help("broker") - (elsewhere - shared)


@pytest.mark.parametrize("command", ["start", "broker", "where", "jobs"])
def test_the_completion_offers_the_options_of_help(in_help, complete, command):
    assert complete(f"upmi {command} -") == in_help(command)


def test_the_completion_covers_upmi_pmi(complete, in_page):
    commands = complete("upmi pmi ")
    assert commands == {"barrier", "exchange", "get", "info", "methods"}
    offered = set().union(*(complete(f"upmi pmi {command} -") for command in commands))
    assert offered == in_page("upmi-pmi.1")


@pytest.mark.parametrize("option", ["--bind-to", "--launcher", "--map-by", "--pmi", "--stdin"])
def test_every_offered_value_is_accepted(complete, start, option):
    values = complete(f"upmi start {option} ")
    assert values and values == complete(f"upmiexec {option}=")
    for value in values:
        assert start.run(option, value, "--version").status == 0


@pytest.mark.parametrize(
    "line, expected",
    [
        ("upmi st", {"start"}),
        ("upmi help b", {"broker"}),
        ("upmiexec -n 4 --kee", {"--keep-going"}),
        ("upmiexec -bind-to n", {"none", "numa"}),
        ("upmiexec -n ", set()),
        ("upmiexec -env A upmiex", set()),
        ("upmiexec -env A 1 -l upmiex", {"upmiexec"}),
        ("upmiexec -genv A=1 -H a:2 upmiex", {"upmiexec"}),
        ("upmiexec ./app --kee", set()),
        ("upmiexec ./app x : -wd", {"-wd", "-wdir"}),
        ("upmiexec -- ./app : -wd", set()),
        ("upmi pmi --method si", {"simple", "single"}),
    ],
)
def test_the_completion_knows_where_it_is(complete, line, expected):
    assert complete(line) == expected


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
    page = (source_dir / "man" / "upmi-start.1").read_text()
    section = page.partition(".SH THE REPORT")[2].partition(".SH")[0]
    in_bold = re.findall(r"\w+", " ".join(re.findall(r"^\.BR? (.*)", section, re.M)))
    assert set(in_bold) == names(json.loads((tmp_path / "report.json").read_text()))
