import os
import random
import subprocess

import pytest

from depute.core.grant import MODES
from depute.policy.rules import check_rule

OBSERVING = r"""
git diff
git --no-pager log --oneline -5 -- 'src/*.py'
git show HEAD~1:a.py | head -20
git status --short && git branch -a
git diff @{u}...HEAD --stat 2>&1
git -C sub log
git diff HEAD -- *.py
git branch --list 'fix*'
git tag --contains HEAD
git stash list
GIT_PAGER=cat git log --format='%h %s' --text
ls -la *.py 2>/dev/null
cd src; cat a.py | sort | uniq -c
rg -n 'a|b$' src/*.py
grep -rn "process.env" .
find . -name '*.py' -not -path './x/*'
sed -n '10,20p' a.py
git ls-files | xargs wc -l
for f in *.py; do head -1 "$f"; done
[ -f a.py ] && echo "$(pwd)/${name}"
timeout 5 sh -c 'ls'
diff <(git show HEAD:a) a
""".strip().splitlines()

ACTIVE = r"""
touch a
./ls
echo a > b
echo a >> b
echo a &> b
echo a >| b
echo a >& b
> b
ls; touch a
ls $(touch a)
cat <(touch a)
ls | tee a
git diff --output=a
git log --outp a
git diff $X
git diff >/dev/null --output=a
git diff {--output=a,}
git diff --ext-diff
git log -S -- --output=a
echo {PATH}>/dev/null; ls
git -c core.pager=x log
git grep -nOx y
git branch new
git branch -v new
git branch -D old
git branch --list -D old
git tag v1
git stash
git reflog expire
git config a.b c
git checkout .
GIT_EXTERNAL_DIFF=x git diff
env LD_PRELOAD=x ls
PATH=. ; ls
export PATH=.
for PATH in .; do ls; done
printf -v PATH .
find . -delete
find . -exec touch a \;
find . -fprint a
find * -name a
rg --pre x y
rg y *
sort -uo a b
sort --out=a b
uniq a b
sed -i s/a/b/ c
sed -n 'w a' b
sed 's/a/b/e' c
sed -n 1p a -i
ls | xargs rm
ls | xargs sort
time -o a ls
echo $((x))
echo ${x@P}
ls() { touch a; }; ls
cat < /dev/tcp/a.test/80
python -c 1
ls 'a
""".strip().splitlines()
ACTIVE.append("sort -o<<E a\nE")

HIDING_PLACES = [
    *r"""
CMD
true && CMD
false || CMD
echo | CMD
(CMD)
{ CMD; }
! CMD
echo $(CMD)
echo "a `CMD`"
echo ${x:-$(CMD)}
echo ${x:-`CMD`}
echo "${x:-'$(CMD)'}"
echo `echo \`CMD\``
x=$(CMD)
export x=$(CMD)
cat <(CMD)
cat <<< $(CMD)
echo > $(CMD; echo /dev/null)
if true; then CMD; fi
for i in 1; do CMD; done
case a in a) CMD;; esac
f() { CMD; }; f
[[ -n $(CMD) ]]
A=1 CMD
env -u B A=1 CMD
env -S 'CMD'
time CMD
time { CMD; }
timeout -s KILL 5 nice -n 1 CMD
command CMD
exec CMD
sh -c 'CMD'
bash -eo pipefail -c "CMD"
eval CMD
trap 'CMD' EXIT
echo 'CMD' | sh
. <(echo 'CMD')
x='CMD'; $x
echo 1 | xargs -n 1 CMD
find . -maxdepth 0 -exec CMD \;
echo \ #; CMD
""".strip().splitlines(),
    "echo\nCMD",
    "echo\n\\\nCMD",
    "echo # \\\nCMD",
    "echo a\r#; CMD",
    "cat <<E\n`CMD`\nE",
    "cat <<E\n  $(CMD)\nE",
    "cat <<E | CMD\nE",
    "cat <<E\nE\nCMD\nE",
    "cat <<E'F'\nEF\nCMD\nE'F'",
    "sh <<E\nCMD\nE",
    "cat <<E | echo a\r#; CMD\nE",
    "cat <<E\n$  $(CMD)\nE",
    "cat <a\n\\\nCMD",
    "echo ${x:-$<(CMD)}",
    "env A#=1 CMD",
    "sh - <<E\nCMD\nE",
    "x=-exec; find . -maxdepth 0 $x CMD \\;",
]
SPELLINGS = [
    "ship out",
    "bin/ship out now",
    "s\\hip 'o'\"ut\"",
    "sh\\\nip out",
    "ship -C x out",
    "ship >/dev/null out",
    "ship {out,x}",
    "ship $'\\x6fut'",
    "ship ${y:-out}",
    "bin/shi? out",
    "sh``ip out",
    "ship o\\\nut",
    "2>/dev/null ship out",
]


@pytest.mark.parametrize("command", OBSERVING)
def test_an_observing_command_runs_read_only_in_every_mode(gate, command):
    for mode in MODES:
        verdict = gate(mode, read_only=True).run(command)
        assert (verdict.action, verdict.permit.read_only) == ("allow", True), verdict.reason


@pytest.mark.parametrize("command", ACTIVE)
def test_nothing_else_runs_for_a_read_only_agent_or_in_plan_mode(gate, command):
    for sandbox in (True, False):
        options = {"allow": ["Bash", "BashHost"], "sandbox": sandbox}
        assert gate("bypass", read_only=True, **options).run(command).action == "deny"
        assert gate("plan", **options).run(command).action == "deny"
    assert gate("ask").run(command).action == "ask"


def test_whatever_makes_real_bash_run_a_denied_program_is_refused(gate, project, need):
    bash, ran = need("bash", "apt install bash"), project / "ran"
    (project / "bin").mkdir()
    (project / "bin/ship").write_text(f"#!/bin/sh\n: > '{ran}'\n")
    (project / "bin/ship").chmod(0o755)
    env = {"PATH": f"{project}/bin:{os.environ['PATH']}"}
    pick = random.Random(1).choice
    plain = [place.replace("CMD", "ship out") for place in HIDING_PLACES] + SPELLINGS
    mixed = [pick(HIDING_PLACES).replace("CMD", pick(plain)) for _ in range(300)]
    it = gate("bypass", allow=["Bash"], deny=["Bash(ship out:*)"])
    assert [command for command in plain if it.run(command).action != "deny"] == []
    for command in mixed:
        if it.run(command).action != "deny":
            run = [bash, "-c", command]
            subprocess.run(run, cwd=project, env=env, input=b"", capture_output=True, timeout=20)
            assert not ran.exists(), command


@pytest.mark.parametrize(
    ("rule", "denied", "allowed"),
    [
        ("git push:*", ["git -C a push", "sudo -u a GIT push"], ["git stash push", "git log $X"]),
        ("git push:*", ["git $X", "uv run git push"], ["echo git push", "git commit -m push"]),
        ("rm -rf:*", ["rm -fr a", "rm a -r -f"], ["rm a", "rm *.pyc", "rmdir a"]),
        ("git push --force *", ["git push a b --force"], ["git push a b"]),
        ("npm run deploy*", ["npm run deploy:prod"], ["npm run test"]),
        ("curl * | sh", ["curl a  | sh"], ["ls"]),
        ("* --prod*", ["make --production"], ["make all"]),
        (
            "rm:*",
            ["rm"],
            ["cat > a <<'E'\n$(rm) `rm`\nE", "git commit -m \"$(cat <<'E'\nrm\nE\n)\""],
        ),
        (
            "rm:*",
            ["ls | xargs -I{} rm {}"],
            ["make \\\n  all", "echo $((1+2))", '"$V/bin/pip" list'],
        ),
    ],
)
def test_deny_rules(gate, rule, denied, allowed):
    it = gate("bypass", deny=[f"Bash({rule})"])
    assert [command for command in denied if it.run(command).action != "deny"] == []
    assert [command for command in allowed if it.run(command).action != "allow"] == []


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("npm run test -- -u", "allow"),
        ("make", "allow"),
        ("cd a && CI=1 timeout 60 make all 2>&1 | tail -5", "allow"),
        ("make > logs/a", "allow"),
        ("make > a", "ask"),
        ("makefile", "ask"),
        ("./make", "ask"),
        ("npm install", "ask"),
        ("make && touch a", "ask"),
        ("make $(touch a)", "ask"),
        ("PATH=. make", "ask"),
        ("sudo make", "ask"),
        ("find . -exec touch a ;", "ask"),
    ],
)
def test_each_part_needs_its_own_allow_rule(gate, command, action):
    allow = ["Bash(npm run *)", "Bash(make:*)", "Bash(find:*)", "Edit(logs/**)"]
    assert gate(allow=allow).run(command).action == action


def test_edit_mode_runs_sandboxed_commands_that_can_be_read(gate):
    it = gate("edit")
    usual = ["uv run pytest", "for f in *.c; do cc $f; done", "export A=1; make > log &"]
    usual += ["python - <<'EOF'\nprint('`')\nEOF", "cp $a/$b.txt c"]
    for command in usual:
        assert (it.run(command).action, it.run(command).permit.read_only) == ("allow", False)
    for command in ("$CC a.c", "echo 'a", "cat a | sh", "echo a > .git/config", "a;" * 200_000):
        assert it.run(command).action == "ask"


@pytest.mark.parametrize(
    ("command", "access", "rules"),
    [
        ("cd a && pip install x", "network", ["BashNetwork(pip install:*)"]),
        ("git add . && git commit -m x", "host", ["BashHost(git add:*)", "BashHost(git commit:*)"]),
        ("rm *.o", "sandbox", [r"Bash(rm \*.o)"]),
        ("python -c 'f(1)'", "sandbox", ["Bash(python -c 'f(1)')"]),
        ("$CC a.c", "sandbox", ["Bash($CC a.c)"]),
        ("ls", "host", ["BashHost(ls)"]),
    ],
)
def test_an_answer_can_be_remembered(gate, command, access, rules):
    it = gate()
    assert list(it.run(command, access=access).rules) == rules
    for rule in rules:
        check_rule(rule)
    it.policy.allow(rules)
    assert it.run(command, access=access).action == "allow"
    assert it.run("rm a.o", access=access).action == "ask"


@pytest.mark.parametrize("access", ["network", "host"])
def test_more_access(gate, access):
    def action(*args, **options):
        return gate(*args, **options).run("ls", access=access).action

    assert action("edit", allow=["Bash", "*"]) == "ask"
    assert action("bypass") == "allow"
    assert action("bypass", deny=["BashNetwork"]) == "deny"
    assert action("bypass", read_only=True) == "deny"


def test_without_a_sandbox_only_commands_that_cannot_stray_run_unasked(gate, project, tmp_path):
    (project / "out").symlink_to(tmp_path)
    (project / ".env").write_text("A=1")
    it = gate("edit", sandbox=False)
    free = ["git diff", "git diff HEAD -- a", "git log -p | head -n 5", "git status", "ls -l src"]
    asked = ["make", "cat a", "rg key", "ls ..", "ls out", "ls ~", "git diff . a", "head < a"]
    asked += ["git diff --no-index a b", "git -C a log", "cd a && git log", "git show HEAD:.env"]
    assert [command for command in free if it.run(command).action != "allow"] == []
    assert [command for command in asked if it.run(command).action != "ask"] == []
    assert gate(allow=["Bash(cat:*)"], sandbox=False).run("cat .env").action == "ask"
    strict = gate(deny=["Read(secrets/**)"], sandbox=False)
    commands = ("git log --oneline", "git diff --stat", "git diff", "git log -p", "find .", "ls -R")
    assert [strict.run(one).action for one in commands] == ["allow"] * 2 + ["ask"] * 4


@pytest.mark.parametrize(
    "command",
    [
        "cat secrets/a",
        "cat ./x/../SECRETS/*",
        "cd x; wc < ../secrets/a",
        "git show HEAD:secrets/a",
        "echo a > locked",
        "rm -f locked",
    ],
)
def test_a_command_may_not_name_a_denied_path(gate, command):
    it = gate("bypass", deny=["Read(secrets/**)", "Edit(./locked)"], sandbox=False)
    assert it.run(command).action == "deny"
    assert it.run("grep secrets locked").action == "allow"


def test_patterns_in_a_tools_list_confine_commands(gate):
    it = gate("bypass", tools=("Bash(git diff:*)", "Bash(npm test)"))
    assert it.run("cd a && git diff HEAD && npm test").action == "allow"
    for command in ("ls", "npm test -- x", "git diff; touch a", "git diff > a", "$X"):
        assert "Bash(git diff:*), Bash(npm test)" in it.run(command).reason


def test_a_confined_shell_may_trim_its_output(gate):
    tester = gate(mode="edit", tools=("Bash(pytest:*)",))
    assert tester.run("pytest -q 2>&1 | grep -v PASS | tail -5").action == "allow"
    for command in (
        "pytest | tail -5 a.txt",
        "cat < a.txt",
        "pytest | sed 'w x'",
        "pytest | tee x",
    ):
        assert tester.run(command).action == "deny"


def test_deny_rules_spare_what_they_cannot_mean(gate):
    rules = ["Bash(* | sh)", "Read(**/*secret*)"]
    wary = gate(mode="edit", deny=rules)
    for command in ("for f in *.py; do cat $f; done", "pytest -k secret"):
        assert wary.run(command).action == "allow"
    for command in ("cat x | sh", "cat x|sh", "cat secret", "git show HEAD:secret", "ls secrets/a"):
        assert wary.run(command).action == "deny"
    assert gate(mode="bypass", deny=rules, sandbox=False).run("node secret").action == "deny"
