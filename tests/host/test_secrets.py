"""Passwords and tokens reach neither benchmarks nor the files that users share."""

import pyarrow.parquet as pq
import pytest

from farm.errors import BadInput
from farm.host import secrets
from farm.host.secrets import environment_for_users_code, matrix_without_secrets, text_without_secrets
from farm.matrix.text import read_toml

TOKEN = "hf_0123456789abcdef"


def test_text_loses_the_secrets_of_the_environment_and_of_a_scripts_arguments(monkeypatch):
    for name, value in {"HF_TOKEN": TOKEN, "SSH_AUTH_SOCK": "/run/agent", "GIT_AUTHOR_NAME": "softmax_fwd"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(secrets, "_secret_variables", secrets._secret_variables.__wrapped__)
    arguments = ["--api-key", "abcdefgh1", "--password=abcdefgh2", "--max-token", "12345678", "--key", "attention"]
    kept = "/run/agent softmax_fwd 12345678 attention"
    text = f"{TOKEN} abcdefgh1 abcdefgh2 https://me:word@host {kept}"
    assert text_without_secrets(text, (), arguments) == f"*** *** *** https://***@host {kept}"


@pytest.mark.parametrize(
    "variant",
    [
        f'[[variant]]\nname = "a"  # kept\nenv = {{ HF_TOKEN = "{TOKEN}", FUSION = "0" }}',
        f"[[variant]]\nname = 'a'  # kept\nenv.FUSION = 0\nenv.HF_TOKEN = '''\n{TOKEN}'''",
        f'[variant]\nname = "a"  # kept\n[variant.env]\nFUSION = "0"\n"HF_TOKEN" = "\\u0068{TOKEN[1:]}"',
        f'variant = [{{ name = "a", env = {{ HF_TOKEN = "{TOKEN}", FUSION = "0" }} }}]  # kept',
        f'measure.seed = 0  # kept\n# env = {{ HF_TOKEN="{TOKEN}" }}',
    ],
)
def test_a_matrix_keeps_all_but_the_values_of_its_variables(variant):
    text = matrix_without_secrets(variant)
    assert TOKEN[1:] not in text
    assert all(word in text for word in ("HF_TOKEN", "# kept", "0"))


def test_the_farms_password_is_withheld_under_any_name(monkeypatch):
    url = "redis://:pass%2Fword@host:6379/0"
    holding = {"FARM_URL": url, "CELERY_BROKER_URL": url, "COPY": "pass/word", "ARGUMENTS": "-a pass/word -p 1"}
    for name, value in (holding | {"OTHER": "/opt/pass/word/bin"}).items():
        monkeypatch.setenv(name, value)
    assert {*holding, "OTHER"} & set(environment_for_users_code()) == {"OTHER"}


def test_no_secret_reaches_a_file_a_report_a_log_or_a_repro(site):
    site.write(
        "leaky.py",
        """
        import os, farm
        @farm.benchmark
        def leaky():
            raise RuntimeError([os.environ.get(name) for name in ("MY_TOKEN", "HF_TOKEN", "FARM_URL", "FARM_PASSWORD")])
        leaky.provider("any")(print)
    """,
    )
    variant = f'[[variant]]\nname = "a"\nenv = {{ HF_TOKEN = "{TOKEN}" }}'
    site.write("matrix.toml", f'[[bench]]\nbenchmark = "leaky.py:leaky"\n{variant}')
    site.env["FARM_PASSWORD"] = "the-farms-password"
    site.farm("workers", "start", "--cpus", "1", env={"MY_TOKEN": "only-on-the-worker"})
    site.farm("run", "matrix.toml", "-o", "out.parquet", expect=1)
    assert "['***', '***', None, None]" in site.farm("top", "--once", env={"COLUMNS": "300"}).stdout
    site.farm("report", "out.parquet")
    (row,) = site.rows("out.parquet")
    assert "['***', '***', None, None]" in row["detail"]
    again = site.spawn(
        "repro", "out.parquet", row["case_id"], env={"FARM_URL": "redis://:secret@nowhere"}
    ).communicate()
    assert "None, None]" in again[0]
    texts = [str(pq.read_schema(site.folder / "out.parquet").metadata), (site.folder / "report.html").read_text()]
    texts += [log.read_text() for log in (site.home / "logs").iterdir()]
    assert not [text for text in texts if TOKEN in text or "the-farms-password" in text]


def test_a_syntax_error_does_not_repeat_a_secret(tmp_path):
    (file := tmp_path / "m.toml").write_text(f'env = {{ HF_TOKEN = "{TOKEN}" URL = "http://me:{TOKEN}@host/x" }}')
    with pytest.raises(BadInput, match="not valid TOML") as refused:
        read_toml(file)
    assert str(refused.value).count("***") == 2 and TOKEN not in str(refused.value)
