"""What counts as a secret, and what does not. Every secret here is made up."""

import enum
import time
from typing import Literal

import msgspec
import pytest

from jobwise.model.failure.trace import Frame, Process, Variable
from jobwise.model.job.context import Context
from jobwise.model.job.grids import Axis
from jobwise.model.job.spec import JobSpec
from jobwise.model.secrets.hiding import Secrets, hidden, sweep_of
from jobwise.model.text import command_text

KEY = "Zq7w2Lx9Rb4Tn8Vc3Md6"


@pytest.mark.parametrize(
    "line",
    [
        "+ ./fetch --password @@ --verbose",
        "./fetch --token=@@",
        "./fetch --api-key '@@'",
        "./fetch --hub_token @@",
        "./fetch --key @@",
        "java -Ddb.password=@@ Main",
        "+ export WANDB_API_KEY=@@",
        "setenv SMTP_PW @@",
        "#SBATCH --export=ALL,HF_TOKEN=@@,DEBUG=1",
        "fatal: unable to access 'https://me:@@@example.org/x.git'",
        "git clone https://@@@example.org/x",
        "redis://:@@@db:6379/0",
        "403 for url: https://example.org/f.h5?X-Amz-Expires=60&X-Amz-Signature=@@&x=1",
        "GET https://example.org/c/b?sv=2024-05-04&sig=@@",
        "GET /v1/maps?key=@@&zoom=3",
        "(https://example.org/api?access_token=@@)",
        "POST https://hooks.slack.com/services/@@ failed",
        "> Authorization: Bearer @@",
        "> proxy-authorization: Basic @@",
        "headers={'Authorization': 'token @@', 'Accept': '*/*'}",
        'curl -H "X-Api-Key: @@" example.org',
        "PRIVATE-TOKEN: @@",
        "> Cookie: @@",
        '{"user": "me", "client_secret": "@@"}',
        '{\\"password\\": \\"@@\\"}',
        "Namespace(lr=0.1, apiKey='@@', steps=3)",
        "  aws_secret_access_key = @@",
        "Server=db;Uid=me;Pwd=@@;Database=x",
        "host=db user=me password=@@ dbname=x",
        "Incorrect API key provided: @@.",
        "login with token @@ failed",
        "curl -sS -u bob:@@ example.org",
        "mysql -h db -p@@ results",
        "\x1b[1mpassword\x1b[0m: \x1b[32m@@\x1b[0m",
        "Command '['curl', '-u', 'me:@@']' returned non-zero exit status 7.",
        'os.environ.setdefault("HF_TOKEN", "@@")',
        "<password>@@</password>",
        "http_proxy=me:@@@proxy:3128",
        "SignedHeaders=host, Signature=@@",
        "sshpass -p @@ ssh db",
        "docker login -u me -p @@ example.org",
        "-----BEGIN RSA PRIVATE KEY-----\n@@",
    ],
)
def test_a_text_gives_its_secret_away_and_it_is_hidden_elsewhere_too(line):
    secret = f"id={KEY}" if "Cookie" in line else KEY
    text = line.replace("@@", secret, 1)
    assert hidden(text) == line.replace("@@", "[hidden]", 1)
    assert hidden(f"refused {secret}!", text) == "refused [hidden]!"


@pytest.mark.parametrize("start", ["ghp_", "hf_", "glpat-", "sk-", "xoxb-", "AIza", "eyJ"])
def test_a_key_is_known_by_its_issuers_prefix(start):
    assert hidden(f"using {start}{KEY} now") == "using [hidden] now"


@pytest.mark.parametrize(
    "line",
    [
        "bash: line 3: syntax error near unexpected token `fi'",
        "SyntaxError: Unexpected token: identifier",
        "Parse error at token=LBRACE, expected token: ';'",
        "max_tokens=512 eos_token='</s>' pad_token_id=50256 num_token=12345678",
        "./train --max-tokens 512 --tokenizer gpt2 --eos-token END --key sample_id --pass 2",
        "./fetch --token-file ~/.token --password-stdin --no-password db --token $HF_TOKEN",
        'curl -u me:$pw --password "$pw" https://me:$pw@example.org',
        "usage: fetch [--token TOKEN] [--password PASSWORD]",
        "error: argument --api-key: expected one argument",
        "Pass --token to log in, or the --password option.",
        "KeyError: 'layer1.0.conv1.weight'",
        "Missing key: model.layers.10.self_attn.q_proj.weight",
        "cache key: 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "HEAD is now at 9fceb02d0ae598e95dc970b74767f19372d61af8",
        'FATAL: password authentication failed for user "me"',
        "Permission denied (publickey,password).",
        "sudo: a password is required",
        "Access denied for user 'me'@'db' (using password: YES)",
        "Authorization: failed",
        "    conn = connect(user=user, password=password, token=args.token)",
        '    api_key = os.environ["OPENAI_API_KEY"]',
        '    headers = {"Authorization": f"Bearer {token}"}',
        '    password = getpass("Password: ")',
        "token=None, use_auth_token=True, password=''",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/me/key.json PWD=/x TOKENIZERS_PARALLELISM=false",
        "docker://ubuntu:22.04@sha256:9fceb02d0ae598e95dc970b74767f193",
        "ssh://git@example.org:22/me/x.git http://node1:8080/user@lab",
        "docker run -u 1000:1000 -p8080:80 image; mkdir -p out; python -u a.py -pretrained",
        "/scratch/task-0123456789abcdef0123456789/hf_cache/sk-learn",
        "second pass: 1234567890 reads; LOW_PASS=0.125",
    ],
)
def test_what_only_sounds_secret_stays(line):
    assert hidden(line) == line


@pytest.mark.parametrize(
    "secret", ["$ecret", "-tulip", "it's a secret", 'p"w\\d/+=&x', "tulip", "8642", "\udcffé-pw"]
)
@pytest.mark.parametrize("form", [("--password", "{}"), ("--token=x{}",), ("db.password={}",)])
def test_any_argument_is_hidden_in_its_command_and_in_what_is_said(secret, form):
    argv = [word.format(secret).encode(errors="surrogateescape") for word in ("./a", *form, "-v")]
    shown = hidden(command_text(argv), argv).replace("'", "")
    assert shown == " ".join(["./a", *form, "-v"]).replace("x{}", "{}").format("[hidden]")


def test_a_very_short_secret_is_hidden_beside_its_name_alone():
    process = Process(1, argv=("./a", "--password", "ab", "--token=x", "ab", "x"))
    assert hidden(process).argv == ("./a", "--password", "[hidden]", "--token=[hidden]", "ab", "x")
    assert hidden("./a --password ab --token=x") == "./a --password [hidden] --token=[hidden]"
    assert hidden({b"DB_PASS": b"ab", b"X": b"ab"}) == {b"DB_PASS": b"[hidden]", b"X": b"ab"}


def test_a_secret_is_hidden_when_it_is_cut_wrapped_or_encoded():
    secret = f"{KEY}/+{KEY[::-1]}"
    hide = Secrets({"API_TOKEN": secret}).hide
    assert hide(f"a {secret[:5]}... b ...{secret[-5:]} c") == "a [hidden]... b ...[hidden] c"
    assert hide(f"...{secret[5:25]}...") == "...[hidden]..."
    assert hide(f"{secret[:15]}\n{secret[15:]}") == "[hidden]\n[hidden]"
    assert hide(f"/get/{KEY}%2F%2B{KEY[::-1]}/") == "/get/[hidden]/"


def test_a_programs_variables_are_judged_by_name_and_value():
    values = {"password": '"tulip"', "token": '"else"', "tok": f'"{KEY}"', "api_key": "NULL"}
    values |= {"key": '"mass"', "secret": "0x7ffc10", "db": '{host = "db", passwd = "p4"}'}
    frame = Frame(source="tulip", variables=tuple(Variable(*item) for item in values.items()))
    shown = hidden(frame)
    assert shown.source == "[hidden]"
    assert {each.name: each.value for each in shown.variables} == values | {
        "password": '"[hidden]"',
        "tok": '"[hidden]"',
        "db": '{host = "db", passwd = "[hidden]"}',
    }


def test_a_key_too_long_for_its_variable_is_hidden_to_its_end():
    key = KEY * 4 + KEY[::-1]
    assert hidden(f"bad {key}!", Variable("api_key", f'"{key[:76]}...')) == "bad [hidden]!"


class Colour(enum.StrEnum):
    PURPLE = "purple"


class Later(msgspec.Struct):
    reason: str
    role: Literal["purple"] | None = "purple"
    colour: Colour = Colour.PURPLE
    more: dict[str, list["Later"]] = {}


def test_any_new_field_is_covered_and_fixed_words_are_kept():
    shown = hidden(Later("purple", more={"a": [Later("so purple")]}), {"PASSWORD": "purple"})
    assert shown == Later("[hidden]", more={"a": [Later("so [hidden]")]})
    assert shown.colour is Colour.PURPLE


def test_a_sweeps_values_are_secret_where_they_fill_a_secrets_place():
    grid = Axis("p", (b"tulip-one", b"tulip-two")), Axis("mesh", (b"coarse",))
    argv = (b"a", b"--password", b"{p}", b"{mesh}")
    spec = JobSpec(name="a", argv=argv, cwd=b"/", env={}, submitter=Context(), grid=grid)
    assert sweep_of(spec) == {"p": ("[hidden]", "[hidden]"), "mesh": ("coarse",)}


@pytest.mark.parametrize(
    "piece",
    [
        *("token=", "key=", 'password="', "password ", "--token ", "://a:", "://", "a", " ", "..."),
        *("curl ", "mysql ", "-u a:", "-u a -p", "eyJ", "-eyJ", "sk-", "Cookie: ", "Bearer ", "'"),
        *("?sig=", "?key=", "PASS=a,", "-----BEGIN PRIVATE KEY-----", "key\n", "{", "/a", "%s"),
        *("a:", "a:b@", "<password>", "key\x1b[0m", "--token $a", "Bearer a", "-ua:-u"),
    ],
)
def test_time_is_linear_in_the_length_of_a_line(piece):
    def seconds(length):
        text = "password=" + piece * (length // len(piece)) + "\0 token"
        before = time.process_time()
        hidden(text, {"API_TOKEN": "a" * 40})
        return time.process_time() - before

    # Sixteen times the length would take a quadratic search 256 times as long.
    assert seconds(80_000) < 64 * seconds(5_000) + 0.2
