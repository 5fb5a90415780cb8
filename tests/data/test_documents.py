import math

import pytest

from tests.data.builders import write_file
from vlodtta_lib.data.documents import read_document
from vlodtta_lib.errors import UserError

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def test_read_yaml_resolves_scalars_only_when_typed(tmp_path):
    path = write_file(tmp_path / "x.yaml", "[1e-3, 5.0E+2, 7, .inf, true, null, no, 007, '1', snow:5]")
    assert read_document(path, typed=True) == [
        0.001,
        500.0,
        7,
        math.inf,
        True,
        None,
        "no",
        "007",
        "1",
        "snow:5",
    ]
    assert read_document(path)[:6] == ["1e-3", "5.0E+2", "7", ".inf", "true", "null"]


def test_read_yaml_lets_keys_override_merged_ones(tmp_path):
    path = write_file(tmp_path / "x.yaml", "a: &a {x: 1, y: 2}\nb: &b {z: 3}\nc: {<<: [*a, *b], y: 4}")
    assert read_document(path, typed=True)["c"] == {"x": 1, "y": 4, "z": 3}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.yaml", "a: {b: 1, c: [], b: 2}", "'b' occurs twice"),
        ("x.json", '{"a": {"b": 1, "b": 2}}', "'b' occurs twice"),
        ("x.yaml", "[" * 200_000, "nest"),
        ("x.yaml", "- " * 200_000, "nest"),
        ("x.json", "[" * 2_000_000, "nested too deeply"),
        ("x.yaml", ALIAS_BOMB, "expands to more than"),
        ("x.yaml", "&a [*a]", "refers to itself"),
        ("x.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
    ],
    ids=range(8),
)
def test_read_document_rejects_invalid_file_in_one_line(tmp_path, name, text, cause):
    with pytest.raises(UserError, match=rf"^\S*{name}[^\n]*{cause}[^\n]*$"):
        read_document(write_file(tmp_path / name, text), typed=True)
