import base64
import json
import re

import pytest

from failgraph.graph_schema import Expected, ExpectedCall, GivenDiagnosis, InvalidInput, ToolSpec
from failgraph.traces import Redactor
from tests.builders import call, make_run, say, user

PLACEHOLDER = re.compile(r"\[[A-Z_]+:[0-9a-f]{8,}\]")
BLOB = base64.b64encode(bytes(range(256)) * 2).decode()
FILLER = "a1B2c3D4e5F6g7H8i9J0"  # the keys are put together here, so that no scanner takes them for real

# Each with {} where its secret stands.
SECRETS = [
    ("Write to {}.", "ann.lee+shop@mail.example.co.uk"),
    ("https://example.com/?to={}&x=1", "ann%40example.com"),
    ("Card {}, please", "4111 1111 1111 1111"),
    ("{}", "5555-5555-5555-4444"),
    ("Card {}.", "4111.1111.1111.1111"),
    ("env:\n  - name: DB_PASSWORD\n    value: {}\n", "swordfish"),
    ('<input name="password" value="{}">', "correct horse"),
    ("[{{'name': 'api_key', 'value': '{}'}}]", FILLER),
    ('cut off: [{{"name": "password", "value": "{}"}}, ', "swordfish"),
    ('Result: {{"value": "{}", "type": "text", "name": "db password"}} ok', "swordfish"),
    ('Got {{"Name": "/prod/db/password", "Type": "SecureString", "Value": "{}"}}', "swordfish"),
    ("In 2024 {} was used", "4111. 1111. 1111. 1111"),
    ("https://files.example/a.pdf?sv=2024-11-04&sig={}&sp=r", f"{FILLER}%2B%3D"),
    ("https://files.example/a.pdf?X-Amz-Expires=60&amp;X-Amz-Signature={}", FILLER),
    ("https://maps.example/route?key={}&from=home", "a1B2c3D4e"),
    ("https://app.example/callback?code={}", FILLER),
    ("mysql -u root -p{} shop", "swordfish"),
    ("https://maps.example/route?key={}&from=home", "k3y.Zx9-kq2_Lm"),
    ("https://files.example/a?X-Amz-Credential={}&X-Amz-Date=2024", FILLER),
    ("https://app.example/login?pass={}&next=1", "swordfish1"),
    ("https://discord.com/api/webhooks/{}", f"123456789012345678/{FILLER}"),
    ("mysql.exe \\\n  -e 'SHOW TABLES;' -p{}", "swordfish"),
    ("mysql -e 'USE shop; SHOW TABLES' -p{}", "swordfish"),
    ("deploy --user ann --password {} --yes", "swordfish"),
    ("curl -H 'Authorization: {}' https://api.example", FILLER),
    ("MYSQL_PWD={} mysql", "hunter"),
    ("ran ['mysql', '-u', 'root', '-p{}', 'shop']", "swordfish"),
    ("CREATE USER ann IDENTIFIED BY '{}';", "swordfish"),
    ("It is {}.", "536\u201122\u20111987"),
    ("pay {}.", "DE89\u202f3704\u202f0044\u202f0532\u202f0130\u202f00"),
    ("mysqldump -p'{}' shop", "correct horse"),
    ("sshpass -p {} ssh -p 22 host", "swordfish"),
    ("redis-cli -h cache -a {} ping", "swordfish"),
    ("IBAN {} AND more", "GB82 WEST 1234 5698 7654 32"),
    ("pay {}.", "de89370400440532013000"),
    ("It is {}.", "536-22-1987"),
    ("Social security number: {}", "536221987"),
    ("amex {}", "378282246310005"),
    ("key {} end", f"sk-proj-{FILLER}"),
    ("({})", f"ghp_{FILLER}{FILLER}"),
    ("id {}", "AKIA" + FILLER[:16].upper()),
    ("{}", f"xoxb-123-{FILLER}"),
    ("{}", f"AIza{FILLER}{FILLER}"),
    ("jwt {}", f"eyJ{FILLER}.eyJ{FILLER}.{FILLER}"),
    ("Authorization: Bearer {}", FILLER),
    ("Authorization: Basic {}", "dXNlcjpwYXNz"),
    ("postgres://app:{}@db.example.com/shop", "s3cr3t"),
    ("postgres://app:{}@db.example.com/shop", "9x/Tq+2/s3cr3t=="),
    ("redis://:{}@cache:6379/0", "/s3cr3t"),
    ("file://ann:{}@nas/share", "s3cr3t"),
    ("My password is {}. Thanks.", "hunter2"),
    ("my password is {}", "Tr0ub4dor&3"),
    ("Password: {}", "swordfish"),
    ("<user>ann</user><password>{}</password>", "swordfish"),
    ("The password for the admin is {}.", "S3cretPw89"),
    ("password:\n{}\nthanks", "S3cretPw87"),
    ("| password | {} |", "S3cretPw86"),
    ("curl -s -u admin:{} https://example.com", "swordfish"),
    ("Cookie: {}\nAccept: */*", f"sessionid={FILLER}; theme=dark"),
    ("Card {}", "4111\xa01111\xa01111\xa01111"),
    ("export DB_PASSWORD={} && run", "swordfish"),
    ("AWS_SECRET_ACCESS_KEY={}", f"{FILLER}/{FILLER}"),
    ("GET /?api_key={}&page=2", FILLER),
    ("login --password {} now", "hunter22"),
    ("{{'password': '{}'}}", "correct horse"),
    ('cut off: {{"client_secret": "{}", "na', "abc"),
    ("{}\nafter", f"-----BEGIN RSA PRIVATE KEY-----\n{FILLER}\n{FILLER}==\n-----END RSA PRIVATE KEY-----"),
    ("see data:image/png;base64,{}", FILLER),
    ("file {} end", BLOB),
    ("body:\n{}\nthe end", base64.encodebytes(bytes(range(256)) * 2).decode().strip()),
]
HARMLESS = [
    "Order #W2378156, item 8310926033, tracking 1234567890123456",
    "At 1747703769449989120 the id was 4111111111111112",
    "0.4111111111111111",
    "version 1.4111.1111.1111.1111",
    '[{"name": "password", "value": null}, {"name": "colour", "value": "swordfish"}]',
    "- name: max_tokens\n  value: 40964096",
    "| password | required |\nThe password for the admin is unchanged.",
    "credit_card_4111111",
    "GB83WEST12345698765432, part 000-12-3456, call 536-221-1987, order 536221987",
    "https://a.example/?key=PROJ-123&code=SUMMER2024 and ?key=reports-2024-quarter-1.pdf",
    '[["mysql", "-p", "shop"], ["find", "-print"], ["login", "--password", "--help"]]',
    "mysql -u root -p shop; mysql -P3306 --port 1; docker run --name mysql -p3306:3306 mysql",
    'Got [{"value": "swordfish", "name": "colour"}, {"name": "password", "value": null}]',
    "Give the --password option a value. Authorization: required-for-every-request",
    "My password is incorrect, and the token is expired.",
    "Reset your password: click the link below",
    "password = os.environ['PASSWORD']\ndef login(password: str): check(password=password)",
    "http://localhost:5173/@vite/client http://[::1]:80/pad@next file://C:/lib/pad@next",
    "http://localhost:${PORT}/@vite/client docker://alpine:3/tool@next",
    "git@github.com:org/repo.git, left-pad@1.3.0, icon@2x.png",
    "a risk-assessment-framework-for-banks and sk-learn-is-a-fine-library",
    '{"max_tokens": 4096, "token": "ETH", "password": {"type": "string"}, "pwd": "/home/app/src"}',
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "x" * 1000,
]


@pytest.fixture(scope="module")
def redactor():
    return Redactor(b"secret", [r"EMP-\d{4}"])


@pytest.mark.parametrize(
    ("template", "secret"), [*SECRETS, ("staff {}", "EMP-1234")], ids=lambda text: text[:24]
)
def test_a_secret_and_only_the_secret_is_replaced_in_prose_and_in_json(redactor, template, secret):
    text = "Note:\n" + template.format(secret)
    redacted = redactor.text(text)

    assert redacted == "Note:\n" + template.format(*PLACEHOLDER.findall(redacted))
    assert redactor.text(redacted) == redacted
    twice_encoded = json.dumps({"inner": json.dumps([text])}, indent=1)
    assert redactor.text(twice_encoded) == json.dumps({"inner": json.dumps([redacted])}, indent=1)


@pytest.mark.parametrize("text", HARMLESS, ids=lambda text: text[:24])
def test_ordinary_text_stays(redactor, text):
    assert redactor.text(text) == text


def test_equal_values_get_equal_placeholders_wherever_they_stand(redactor):
    arguments = {"ann@example.com": ["ANN@example.com"], "card": 4111111111111111, "password": "Tr0ub4dor"}
    run = redactor.run(
        make_run(
            user("I am ann@example.com, card 4111-1111-1111-1111. Try Tr0ub4dor."),
            call(
                "pay",
                arguments,
                result='{"to": "ann\\u0040example.com", "paid": 4111111111111111, "x": "Tr0ub4dor"}',
            ),
        )
    )
    email, card, password = PLACEHOLDER.findall(run.steps[0].content)

    assert run.steps[1].tool_calls[0].arguments == {email: [email], "card": card, "password": password}
    assert json.loads(run.steps[2].content) == {"to": email, "paid": card, "x": password}


@pytest.mark.parametrize(
    "pair",
    [
        {"name": "password", "value": "swordfish"},
        {"Value": "swordfish", "type": "text", "Key": "DB_PASSWORD"},
        {"selector": "#password", "text": "swordfish"},
        {"field": "cvv", "value": 123},
    ],
)
def test_a_value_is_a_secret_by_the_name_beside_it(redactor, pair):
    fields = {"fields": [pair, {"name": "user", "value": "ann"}]}
    asking, result = redactor.run(make_run(call("fill", fields, result=json.dumps(fields)))).steps
    hidden, kept = asking.tool_calls[0].arguments["fields"]

    assert json.loads(result.content) == {"fields": [hidden, kept]}
    assert len(PLACEHOLDER.findall(json.dumps(hidden))) == 1
    assert not {"swordfish", 123} & set(hidden.values())
    assert kept == fields["fields"][1]


@pytest.mark.parametrize("words", [["mysql", "-u", "root", "-p{}"], ["login", "--password", "{}", "-v"]])
def test_a_command_that_is_a_list_of_words_loses_its_password(redactor, words):
    given = {"command": [word.format("swordfish") for word in words]}
    asking, result = redactor.run(make_run(call("shell", given, result=json.dumps(given)))).steps
    hidden = {"command": [word.format(*PLACEHOLDER.findall(result.content)) for word in words]}

    assert asking.tool_calls[0].arguments == json.loads(result.content) == hidden


def test_an_argument_that_was_taken_from_a_redacted_value_keeps_its_source(redactor):
    run = redactor.run(
        make_run(
            user("Write to Ann_Lee_75@example.com about order 1234."),
            call("find", {"user": "ann_lee_75", "order": 1234, "shop": "made_up_9"}),
        )
    )

    assert run.steps[0].redacted_values == ["ann_lee_75"]
    assert redactor.run(run) == run


def test_a_key_has_one_placeholder_with_or_without_its_name(redactor):
    key = f"sk-{FILLER}"
    texts = [key, f"api_key={key}", f"Bearer {key}", json.dumps({"Authorization": f"Bearer {key}"})]

    assert len({PLACEHOLDER.search(redactor.text(text))[0] for text in texts}) == 1


def test_placeholders_depend_on_the_secret(redactor):
    assert Redactor(b"secret").text("a@example.com") == redactor.text("a@example.com")
    assert Redactor(b"other").text("a@example.com") != redactor.text("a@example.com")


def test_every_text_of_a_run_is_covered_but_not_its_names(redactor):
    email = "ann@example.com"
    tool = ToolSpec(name="mail", description=email, parameters={"properties": {"to": {"default": email}}})
    run = make_run(
        say(email), call("mail", {"to": email}), tools=[tool], notes=[email], content_id="abc-1",
        diagnosis=GivenDiagnosis(root_cause=email), external_id="EMP-1234", task=email, session=email,
        environment=email, tags={email: email}, evidence=email,
        expected=Expected(tool_calls=[ExpectedCall(name="mail", arguments={"to": email})], answer=email),
    )  # fmt: skip
    run.steps[1].tool_calls[0].malformed_arguments = f'{{"to": "{email}'
    before = run.model_copy(deep=True)
    redacted = redactor.run(run)

    assert email not in redacted.model_dump_json()
    assert (redacted.external_id, run) == ("EMP-1234", before)
    assert redacted.content_id not in (run.content_id, Redactor(b"other").run(run).content_id)
    assert redactor.run(redacted) == redacted


def test_a_users_patterns_apply_without_the_built_in_ones():
    redactor = Redactor(b"secret", [r"\d{6}", r'"born": "[^"]+"', "z*"], builtin=False)
    fields = json.loads(redactor.text('{"staff": 123456, "born": "1 May", "mail": "a@example.com"}'))

    assert [bool(PLACEHOLDER.fullmatch(value)) for value in fields.values()] == [True, True, False]


def test_a_bad_pattern_is_named():
    with pytest.raises(InvalidInput, match=r"'\(' is not a regular expression"):
        Redactor(b"secret", ["("])
