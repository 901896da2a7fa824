import pytest

from depute.core.errors import UsageError
from depute.core.grant import MODES
from depute.policy.rules import check_rule


@pytest.mark.parametrize(
    ("pattern", "hidden", "visible"),
    [
        ("secrets/**", ["secrets", "secrets/a/b", "SECRETS/a"], ["secrets2", "a/secrets/b", "."]),
        ("secrets", ["secrets/a", "a/secrets", "/added/secrets/b"], ["mysecrets"]),
        ("secrets/", ["a/secrets/b"], ["a"]),
        ("./notes.txt", ["notes.txt", "Notes.TXT"], ["a/notes.txt", "notes_txt"]),
        ("/notes.txt", ["notes.txt", "/notes.txt"], ["a/notes.txt"]),
        ("/home/u/app/x/**", ["x/a"], ["y"]),
        ("//etc/**", ["/etc/passwd"], ["etc/passwd"]),
        ("~/app/private/*", ["private/a", "private/a/b"], ["private", "a"]),
        ("~/notes", ["/home/u/notes/a"], ["notes"]),
        ("../other/**", ["/home/u/other/a"], ["other/a"]),
        ("**/gen/*.py", ["gen/a.py", "a/b/gen/c.py"], ["gen/a/b.py"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["b/a/z"]),
        ("*.{db,sqlite}", ["a.db", "b/c.sqlite"], ["a.dbx"]),
        ("*.{db,{s,my}ql}", ["a.db", "a.sql", "a.myql"], ["a.ql"]),
        ("{a,b}/{c,d}/{e,f}/{g,h}", ["a/c/e/g", "b/d/f/h"], ["a/c/e/x"]),
        ("data/" + "{a,b,c}" * 30, ["data/" + "abc" * 10], ["other/a"]),
        ("{{name}}/**", ["{{name}}/a"], ["name/a"]),
        ("log[0-9]?", ["log1a"], ["logab"]),
        ("app/[id]/**", ["app/[id]/page"], ["app/x/page"]),
        ("caf\u00e9/**", ["cafe\u0301/a", "CAF\u00c9/a"], ["cafe/a"]),
        ("*a*a*a*a*a*a*a*a*a*b", ["a" * 9 + "b"], ["a" * 250]),
    ],
)
def test_a_denied_path_is_hidden_from_every_file_tool(gate, pattern, hidden, visible):
    it = gate("bypass", allow=["Read", "Edit"], deny=[f"Read({pattern})"], root="/home/u/app")
    for name in hidden:
        assert it.view.hides(name), name
        for tool in ("Read", "Grep", "Glob", "Edit", "Write", "Move", "Delete"):
            assert pattern in it.file(tool, name).reason
    for name in visible:
        assert not it.view.hides(name), name
        assert it.file("Read", name).action == "allow"


def test_both_ends_of_a_link_are_denied_but_only_the_target_is_allowed(gate):
    it = gate(allow=["Edit(docs/**)"], deny=["Read(secrets/**)"])
    assert it.file("Read", "secrets/a", spelled="link").action == "deny"
    assert it.file("Read", "a", spelled="secrets/link").action == "deny"
    assert it.file("Read", "a", spelled=".env").action == "ask"
    assert it.file("Write", "src/a", spelled="docs/link").action == "ask"
    assert it.file("Write", "docs/a").action == "allow"


def test_an_edit_rule_covers_every_writer_and_the_folders_above(gate):
    it = gate("edit", deny=["Edit(db/migrations/**)"])
    for tool in ("Edit", "Write", "Move", "Delete"):
        assert it.file(tool, "db/migrations/1.sql").action == "deny"
    assert it.file("Move", "db").action == "deny"
    assert it.file("Read", "db/migrations/1.sql").action == "allow"
    assert it.view.protects("db/migrations/1.sql")
    assert not it.view.protects("db/schema.sql")


@pytest.mark.parametrize(
    ("tool", "name", "actions"),
    [
        ("Read", "a.py", "allow allow allow allow"),
        ("Read", ".env.example", "allow allow allow allow"),
        ("Read", ".git/config", "allow allow allow allow"),
        ("Read", ".env", "ask ask ask allow"),
        ("Read", "/etc/hosts", "deny deny deny deny"),
        ("Write", "/etc/hosts", "deny deny deny deny"),
        ("Write", "a.py", "deny ask allow allow"),
        ("Write", ".gitignore", "deny ask allow allow"),
        ("Write", ".github/workflows/ci.yml", "deny ask allow allow"),
        ("Write", ".env", "deny ask ask allow"),
        ("Write", ".GIT/hooks/pre-commit", "deny ask ask allow"),
        ("Write", "vendor/lib/.git", "deny ask ask allow"),
        ("Write", ".depute/config.toml", "deny ask ask allow"),
        ("Write", ".mcp.json", "deny ask ask allow"),
        ("Write", ".claude/agents/a.md", "deny ask ask allow"),
        ("Write", ".github/agents/a.agent.md", "deny ask ask allow"),
        ("Move", ".github", "deny ask ask allow"),
    ],
)
def test_the_mode_table(gate, tool, name, actions):
    assert [gate(mode).file(tool, name).action for mode in MODES] == actions.split()


def test_secret_files(gate):
    hides = gate().view.hides
    secret = ".env a/.ENV.local prod.env tls/server.key a.pem id_rsa /home/u/.ssh/config .netrc"
    plain = ".env.example .env.local.sample id_rsa.pub env.py keys.py .venv/site-packages/a/b.pem"
    assert [name for name in secret.split() if not hides(name)] == []
    assert [name for name in plain.split() if hides(name)] == []


def test_a_guard_yields_only_to_a_rule_meant_for_it(gate):
    broad = gate(allow=["Read", "Read(**)", "Edit", "Edit(./**)"])
    assert broad.file("Read", ".env").action == "ask"
    assert broad.file("Edit", ".git/config").action == "ask"
    assert "--add-dir" in broad.file("Read", "/etc/hosts").reason
    aimed = gate(allow=["Read(.env*)", "Edit(.claude/agents/**)", "Read(//etc/**)"])
    assert aimed.file("Read", ".env.local").action == "allow"
    assert aimed.file("Write", ".claude/agents/a.md").action == "allow"
    assert aimed.file("Read", "/etc/hosts").action == "allow"
    assert aimed.file("Write", "/etc/hosts").action == "deny"
    assert aimed.view.hides(".env")


@pytest.mark.parametrize("name", ["a.py", "app/[id]/{a,b} (1)*.ts", ".env", ".git/x", "/added/a"])
def test_a_remembered_answer_allows_that_file_alone(gate, name):
    it = gate()
    rules = it.file("Write", name, inside=True).rules
    for rule in rules:
        check_rule(rule)
    it.policy.allow(rules)
    assert it.file("Write", name, inside=True).action == "allow"
    assert it.file("Write", name + "x", inside=True).action == "ask"


def test_patterns_in_a_tools_list_confine_the_whole_family(gate, project):
    (project / "docs/deep").mkdir(parents=True)
    it = gate("bypass", tools=("Read(docs/**/*.md)", "Grep", "Edit(docs/new/**)", "Write"))
    assert it.file("Read", "docs/deep/a.md").action == "allow"
    assert "agent child" in it.file("Read", "src/a.py").reason
    assert it.file("Grep", ".").action == "allow"
    assert it.file("Grep", "src").action == "deny"
    names = ["docs", "docs/deep", "docs/deep/a.md", "docs/a.txt", "src"]
    assert [name for name in names if it.view.hides(name)] == ["docs/a.txt", "src"]
    assert it.file("Write", "docs/new/a.md").action == "allow"
    assert it.file("Write", "docs/a.md").action == "deny"


@pytest.mark.parametrize(
    "rule",
    ["", "Bash(", "Bash()", "Read, Grep", "(x)", "Read(!a)", "Read(a) Read(b)", "a" * 20_000],
    ids=lambda rule: rule[:20],
)
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises(UsageError, match="Write Tool or Tool"):
        check_rule(rule)
