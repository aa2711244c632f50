import json

import cv2
import numpy as np
from support import encoded, run, scene, write_csv


def write_split(root, split, pictures):
    (root / split).mkdir(parents=True)
    for id_, content in pictures.items():
        (root / split / f"{id_}.jpg").write_bytes(content)
    write_csv(root / f"{split}_captions.csv", ["ID", "Caption"], [(id_, "CT of the <b>chest") for id_ in pictures])


def test_counts_and_leaks(tmp_path):
    copy = encoded(np.pad(cv2.resize(scene(1) // 2, (256, 192)), 12, constant_values=255), "JPEG", quality=80)
    write_split(tmp_path / "a", "train", {"t1": encoded(scene(1) // 2), "t2": encoded(scene(2))})
    write_split(tmp_path / "a", "valid", {"v1": copy, "v2": encoded(scene(3))})
    write_split(tmp_path / "b", "train", {"x1": encoded(scene(3))})
    articles = [("t1", "PMC1"), ("t2", "PMC2"), ("v1", "PMC3"), ("v2", "PMC2")]
    write_csv(tmp_path / "a/license_information.csv", ["ID", "PMCID"], articles)

    result = run("stats", tmp_path / "a", "--against", tmp_path / "b", "--json", "--report", tmp_path / "stats.html")
    stats = json.loads(result.out)
    assert (stats["splits"]["train"]["images"], stats["splits"]["train"]["unique_captions"]) == (2, 0.5)
    assert stats["caption_lengths"]["0 to 9"] == stats["commonest_words"]["ct"] == 4
    assert {(pair["first"]["id"], pair["second"]["id"]) for pair in stats["duplicate_images"]} == {
        ("t1", "v1"),
        ("v2", "x1"),
    }
    assert stats["shared_articles"] == [{"splits": ["train", "valid"], "articles": ["PMC2"]}]
    assert "&lt;b&gt;chest" in (tmp_path / "stats.html").read_text()
    assert "PMC2" in run("stats", tmp_path / "a").out
