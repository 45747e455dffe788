import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bpe_scale import Tokenizer, evaluate_tokenizers
from bpe_scale.cli.commands import COMMANDS
from bpe_scale.encoding.families.byte_bpe import model_from_pairs
from bpe_scale.evaluation.comparison import labels_of


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["/runs/a/tokenizer.json", "/runs/b/tokenizer.json"], ["a", "b"]),
        (["runs/a/", "runs/a/pruned"], ["a", "a/pruned"]),
        (["runs/a", "runs/b", "runs/a"], ["a (1)", "b", "a (3)"]),
        (["runs/a"], ["runs/a"]),
    ],
)
def test_labels_keep_what_tells_tokenizers_apart(names, labels):
    assert labels_of(names) == labels


def test_parallel_groups_are_set_against_the_cheapest(tmp_path, capsys, caplog):
    costs = {"x": 8, "y": 4, "z": 2}
    texts = ["a" * cost for cost in costs.values()]
    pq.write_table(
        pa.table({"text": [*texts, "b"], "lang": [*costs, None]}), corpus := tmp_path / "a.parquet"
    )
    Tokenizer(model_from_pairs([], ())).save(bytes_only := tmp_path / "bytes")
    Tokenizer(model_from_pairs([(97, 97), (256, 256)], ())).save(fours := tmp_path / "fours")
    [entry] = evaluate_tokenizers(corpus, bytes_only, "lang", parallel=True, workers=1)["tokenizers"]
    assert [group["relative_tokens"] for group in entry["groups"]] == [4, 2, 1, None]
    differences = sum(abs(a - b) for a in costs.values() for b in costs.values())
    assert entry["gini"] == pytest.approx(differences / (2 * 3**2 * 14 / 3))

    flags = ["--shards", corpus, "--tokenizer", bytes_only, fours, "--html", tmp_path / "a.html"]
    assert COMMANDS["evaluate"]([*map(str, flags), "--by", "lang", "--parallel", "--workers", "1"]) == 0
    assert capsys.readouterr().out.split("\n\n")[1].splitlines() == [
        "lang        bytes  x cheapest  fours  change  x cheapest",
        "(all)          15           -      5  -66.7%           -",
        "x               8        4.00      2  -75.0%        2.00",
        "y               4        2.00      1  -75.0%        1.00",
        "z               2        1.00      1  -50.0%        1.00",
        "(no value)      1           -      1   +0.0%           -",
        "Gini                    0.286                      0.167",
    ]
    first_table = (tmp_path / "a.html").read_text().partition("</table>")[0]
    assert all(f">{text}<" in first_table for text in ("fours", "-66.7%", "4.00", "0.167"))
