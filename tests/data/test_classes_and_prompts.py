import pytest

from tests.data.builders import write_file
from vlodtta_lib.data import prompt_pool, read_classes
from vlodtta_lib.data.manifests import list_manifest_names, load_named_manifest
from vlodtta_lib.errors import UserError

CLASSES = ["cat", "hot dog", "no"]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("c.txt", "\ufeffcat\r\n\r\n hot  dog \r\nno"),
        ("c.TXT", "cat, hot dog, no,\n"),
        ("c.txt", "# my classes\ncat\nhot\u00a0dog\nno\n"),
        ("c.csv", 'Name,,\ncat,,\n,,\n"hot dog",,\nno,,\n'),
        ("c.csv", "sep=;\nid;Class\n0;cat\n1;hot dog\n2;no\n"),
        ("c.csv", "My classes\n\nid,,name,note\n0,,cat,\n,,hot dog,no id\n2,,no,x\n"),
        ("c.csv", "label,description\n0,cat\n1,hot dog\n2,no\n"),
        ("c.csv", "class,species\n0,cat\n1,hot dog\n2,no\n"),
        ("c.csv", "label,name\n0,cat\n1,hot dog\n2,no\n"),
        ("c.csv", "class_id,animal\n0,cat\n1,hot dog\n2,no\n"),
        ("c.csv", "category_name\ncat\nhot dog\nno\n"),
        ("c.csv", "cat\nhot dog\nno\n"),
        ("c.txt", "0 cat\n1 hot dog\n2 no\n"),
        ("c.txt", "1. cat\n2. hot dog\n3. no\n"),
        ("c.txt", "- cat\n- hot dog\n- no\n"),
        ("c.txt", "['cat', 'hot dog', 'no']\n"),
        ("labels", "cat\nhot dog\nno\n"),
        ("classes.list", "cat\nhot dog\nno\n"),
        ("c.yaml", "- cat\n- hot dog\n- no\n"),
        ("c.yaml", "nc: 3\nnames: {2: no, 0: cat, 1: hot dog}"),
        ("c.json", '\ufeff["cat", "hot dog", "no"]'),
    ],
)
def test_read_classes_accepts_common_file_forms(tmp_path, file, text):
    assert read_classes(str(write_file(tmp_path / file, text))) == CLASSES


def test_read_classes_keeps_names_as_text():
    names = ["=1+1", "50% & _x_", "$a$", "<b>", "../x", "猫", "007"]
    assert read_classes(" , ".join(names)) == read_classes(names) == names
    assert read_classes('"tench, a fish",cat') == ["tench, a fish", "cat"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (" , ", "names no class"),
        ("cat,Cat", "twice"),
        ("absent.txt", "absent.txt cannot be read"),
        ("missing.lst", "missing.lst does not exist"),
        ("my/classes", "my/classes does not exist"),
        ("cat. dog.", "has no commas"),
        ("cat . dog", "has no commas"),
        ('"big cat, dog', "not closed"),
        (["cat", float("nan")], "nan, which is not a class name"),
        (["cat", None], "None, which is not a class name"),
        (["x" * 201], "200 characters"),
        (map(str, range(25_001)), "limit is 25,000"),
    ],
)
def test_read_classes_rejects_invalid_input(value, cause):
    with pytest.raises(UserError, match=cause):
        read_classes(value)


def test_read_classes_keeps_label_as_class_in_plain_list(tmp_path):
    assert read_classes(write_file(tmp_path / "c.txt", "label\nbottle\n")) == ["label", "bottle"]


def test_read_classes_rejects_table_without_header(tmp_path):
    with pytest.raises(UserError, match="several cells"):
        read_classes(write_file(tmp_path / "c.csv", "0,cat\n1,dog\n"))


@pytest.mark.parametrize(
    "name", [name for name in list_manifest_names() if load_named_manifest(name).task == "detection"]
)
def test_prompt_pool_has_16_prompts_per_class_in_each_style(name):
    classes = load_named_manifest(name).classes
    for style in ("generic", "clip", "specific"):
        pool = prompt_pool(classes, style, name)
        assert [(prompts[0], len(set(prompts))) for prompts in pool.values()] == [(c, 16) for c in classes]


def test_prompt_pool_matches_any_spelling_and_defaults_to_name():
    pool = prompt_pool(["Potted_Plant", "couch", "widget {0}"])
    assert "a houseplant" in pool["Potted_Plant"] and "a settee" in pool["couch"]
    assert pool["widget {0}"] == ["widget {0}"]
    assert prompt_pool(["owl {0}"], "clip")["owl {0}"][1] == "a photo of an owl {0}"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "p.yaml",
            "\ufeffCat:\r\n  - a kitten\r\n  -\r\n\r\n  - a tabby\r\nhot_dog: a wiener\r\nno:",
        ),
        ("p.yml", "cat: |\n  a kitten\n  a tabby\nhot dog: [a wiener]"),
        ("p.JSON", '{"cat": ["a kitten", "", "a tabby"], "Hot Dog": "a wiener", "no": null}'),
    ],
)
def test_prompt_pool_accepts_common_file_forms(tmp_path, file, text):
    pool = prompt_pool(CLASSES, write_file(tmp_path / file, text))
    assert pool == {"cat": ["a kitten", "a tabby"], "hot dog": ["a wiener"], "no": ["no"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a kitten", "must map each class"),
        ("owl: [x]", "Unknown class 'owl'"),
        ("cat: [a kitten]\nhot dogs: [a wiener]", "Did you mean 'hot dog'"),
        ("cat:\n  a kitten\n  a tabby", "line 2 continues"),
        ("cat:\n  - a kitten\n    a tabby", "line 2 continues"),
        ("cat: [a]\nCat: [b]", "occurs twice"),
        ("cat: a kitten, a tabby", "one prompt or several"),
        ("cat: [a]\ncat: [b]", "occurs twice"),
        ("cat:\n  - a photo: blurred", "list of texts"),
        (f"cat: {list(range(257))}", "limit"),
    ],
    ids=range(10),
)
def test_prompt_pool_rejects_invalid_file(tmp_path, text, cause):
    with pytest.raises(UserError, match=f"p.yaml.*{cause}"):
        prompt_pool(CLASSES, write_file(tmp_path / "p.yaml", text))


@pytest.mark.parametrize(
    "text",
    [
        "cat\uff0chot dog\u3001no",
        "[cat, hot dog, no]",
        "['cat', 'hot dog', 'no']",
        "('cat', 'hot dog', 'no')",
        "'cat', 'hot dog', 'no'",
        "\u201ccat\u201d,\u201chot dog\u201d,\u201cno\u201d",
    ],
)
def test_read_classes_accepts_pasted_lists(text):
    assert read_classes(text) == CLASSES


@pytest.mark.parametrize(
    "names", [["20 mph", "30 mph"], ["St. Bernard"], ["(a) cat", "dog (b)"], ["tv/monitor", "x"]]
)
def test_read_classes_keeps_numbers_and_punctuation_within_names(names):
    assert read_classes(", ".join(names)) == names


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("c.txt", '"big cat\ndog\nfox\n', "before 'big cat' is not closed"),
        ("c.csv", "animal\nperson\nvehicle\n", "'animal' could be a heading or a class"),
        ("c.csv", "class,category\ncat,pet\nfox,wild\n", "exactly one column"),
        ("c.yaml", "names: {1: cat, 2: dog}", "indices must be 0 to 1"),
        ("c.csv", "id,name\n", "names no class"),
        ("c.json", '{"0": "cat", "0": "dog"}', "occurs twice"),
    ],
)
def test_read_classes_rejects_ambiguous_file(tmp_path, file, text, cause):
    with pytest.raises(UserError, match=cause):
        read_classes(write_file(tmp_path / file, text))
