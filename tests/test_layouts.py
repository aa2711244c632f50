import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_close, encoded, scene, write_csv

from radgloss.cases.reader import read_image
from radgloss.datasets.layouts import read_corpus
from radgloss.errors import InputError

SEEDS = {"train": (1, 2), "valid": (3,), "test": (4,)}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(scene(content)) if isinstance(content, int) else content.encode())


def rocov2(root, zipped=False, separator=","):
    for split, seeds in SEEDS.items():
        put(
            root / f"{split}_captions.csv",
            f"ID{separator}Caption\n" + "".join(f"i{n}{separator}Scan {n}\n" for n in seeds),
        )
        put(root / f"{split}_concepts.csv", f"ID{separator}CUIs\n" + "".join(f"i{n}{separator}C0{n}\n" for n in seeds))
        write_csv(root / f"{split}_concepts_manual.csv", ["ID", "CUIs"], [(f"i{n}", "") for n in seeds])
        for seed in seeds:
            if zipped:
                with zipfile.ZipFile(root / f"{split}_images.zip", "a") as archive:
                    archive.writestr(f"{split}/i{seed}.jpg", encoded(scene(seed)))
            else:
                put(root / split / f"i{seed}.jpg", seed)
    put(root / "cui_mapping.csv", "CUI,Canonical name\nC01,One\n")


def zenodo(root):
    rocov2(root, zipped=True)


def imageclef_2023(root):
    rocov2(root, separator="\t")


def hugging_face(root):
    (root / "data").mkdir()
    for split, seeds in SEEDS.items():
        rows = [
            {
                "image": {"bytes": encoded(scene(n)), "path": None},
                "image_id": f"i{n}",
                "caption": f"Scan {n}",
                "cui": [f"C0{n}"],
            }
            for n in seeds
        ]
        name = f"{split.replace('valid', 'validation')}-00000-of-00001.parquet"
        pq.write_table(pa.Table.from_pylist(rows), root / "data" / name, row_group_size=1)


def imageclef_2026(root):
    ids = {f"ImageCLEFmedical_Caption_2026_{split}_{n}": n for split in ("train", "valid") for n in SEEDS[split]}
    write_csv(root / "dev_concept/concepts.csv", ["ID", "CUIs"], [(id_, f"C0{n}") for id_, n in ids.items()])
    write_csv(root / "dev_caption/captions.csv", ["ID", "Caption"], [(id_, f"Scan {n}") for id_, n in ids.items()])
    for id_, seed in ids.items():
        for task in ("dev_concept", "dev_caption"):
            put(root / task / f"images/{id_}.jpg", seed)
    put(root / "test/images/ImageCLEFmedical_Caption_2026_test_4.jpg", 4)


def roco_v1(root):
    for split, seeds in SEEDS.items():
        folder = root / "data" / split.replace("valid", "validation")
        put(folder / "radiology/captions.txt", "".join(f"ROCO_{n}\t Scan {n}\n" for n in seeds))
        put(folder / "radiology/cuis.txt", "".join(f"ROCO_{n}\t\tC0{n}\n" for n in seeds))
        put(folder / "radiology/keywords.txt", "ROCO_1\t\tscan\n")
        put(folder / "non-radiology/captions.txt", "ROCO_9\t A drawing\n")
        for seed in seeds:
            put(folder / f"radiology/images/ROCO_{seed}.jpg", seed)


def kaggle(root):
    for split, seeds in SEEDS.items():
        folder = root / split.replace("valid", "validation")
        rows = [(f"ROCO_{n}", f"PMC{n}_fig.1.jpg", f" Scan {n}\n") for n in seeds]
        write_csv(folder / f"radiology{split.replace('valid', 'val')}data.csv", ["id", "name", "caption"], rows)
        for seed in seeds:
            put(folder / f"radiology/images/PMC{seed}_fig.1.jpg", seed)


def own_folder(root):
    rows = [(f"scans\\{n}.PNG", f"Scan {n}", f"C0{n}", split) for split, seeds in SEEDS.items() for n in seeds]
    write_csv(root / "my table.csv", ["File name", "Description", "Labels", "Split"], rows)
    for seed in range(1, 5):
        put(root / f"scans/{seed}.PNG", seed)


@pytest.mark.parametrize(
    "layout", [rocov2, zenodo, imageclef_2023, hugging_face, imageclef_2026, roco_v1, kaggle, own_folder]
)
def test_each_image_meets_its_own_labels(tmp_path, layout):
    layout(tmp_path)
    splits = read_corpus(tmp_path).splits
    assert list(splits) == list(SEEDS)
    for split, seeds in SEEDS.items():
        for example, seed in zip(splits[split], seeds, strict=True):
            assert_close(read_image(example.image).pixels, scene(seed), 0)
            if (layout, split) != (imageclef_2026, "test"):
                assert example.caption == f"Scan {seed}"
                assert example.cuis == (None if layout is kaggle else (f"C0{seed}",))


def test_the_parquet_copy_says_what_it_lacks(tmp_path, caplog):
    hugging_face(tmp_path)
    read_corpus(tmp_path)
    assert "cannot give the primary score" in caplog.text


def test_missing_and_unlisted_images_are_counted(tmp_path, caplog):
    rocov2(tmp_path)
    (tmp_path / "train/i1.jpg").rename(tmp_path / "train/stray.jpg")
    read_corpus(tmp_path)
    assert "no image for 1 id (i1)" in caplog.text
    assert "no table lists 1 image (train/stray.jpg)" in caplog.text


def test_repeated_and_ambiguous_ids_are_refused(tmp_path):
    put(tmp_path / "a/x.png", 1)
    put(tmp_path / "b/x.png", 2)
    put(tmp_path / "labels.csv", "ID,CUIs\nx,C01\n")
    with pytest.raises(InputError, match=r"x could be 2 files"):
        read_corpus(tmp_path)
    put(tmp_path / "labels.csv", "ID,CUIs\na/x,C01\na/x,C02\n")
    with pytest.raises(InputError, match=r"1 repeated id \(a/x\)"):
        read_corpus(tmp_path)


def test_an_archive_member_may_not_expand_without_bound(tmp_path):
    put(tmp_path / "labels.csv", "ID,CUIs\nx,C01\n")
    with zipfile.ZipFile(tmp_path / "images.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.png", bytes(70 * 1024**2))
    with pytest.raises(InputError, match="unpack to more than the limit"):
        read_image(read_corpus(tmp_path).splits["train"][0].image)


def test_roco_mini(data):
    corpus = read_corpus(data / "roco-mini")
    assert [len(examples) for examples in corpus.splits.values()] == [3633, 470, 392]
    assert len(corpus.other) == 149
    assert all(example.source and example.caption and example.cuis and example.group for example in corpus)
