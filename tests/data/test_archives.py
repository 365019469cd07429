"""Archives give the store that their unpacked tree does, and bad ones do no harm."""

import gc
import gzip
import random
import shutil
import stat
import sys
import tarfile
import tracemalloc
import zipfile

import pytest
import torch

import gaittorch
from gaittorch import GaitError
from gaittorch.data.discovery.layouts import discover
from gaittorch.data.readers import limits, walk_files
from gaittorch.data.readers.archives import list_archive
from gaittorch.data.store import jobs
from tests.trees import files_of, masks_of, walk, write_archive, write_frames, write_pickle

ZSTANDARD = pytest.param(
    "tar.zst", marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("unpacked")
    for person in 1, 2, 3:
        for take, view in enumerate(("000", "090")):
            write_frames(root / f"Silhouette_{view}-00/{person:05d}", walk(person, take, frames=6))
    return root


@pytest.fixture(scope="module")
def files(tree):
    return files_of(tree)


def assert_same(store, expected):
    assert store.walks == expected.walks
    assert torch.equal(masks_of(store), masks_of(expected))


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "tar.bz2", "TXZ", ZSTANDARD])
def test_a_whole_set_in_one_archive_equals_its_tree_in_any_order(kind, tree, files, tmp_path):
    shuffled = dict(random.Random(0).sample(list(files.items()), len(files)))
    store = gaittorch.load(write_archive(tmp_path / f"set.{kind}", shuffled))
    assert_same(store, gaittorch.load(tree))
    assert not store.skips


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("wrapped", [True, False])
def test_an_archive_for_each_view_equals_the_tree(kind, wrapped, tree, tmp_path):
    for view in tree.iterdir():
        prefix = f"./{view.name}/" if wrapped else ""
        write_archive(tmp_path / f"{view.name}.{kind}", files_of(view, prefix))
    assert_same(gaittorch.load(tmp_path, workers=1 + wrapped), gaittorch.load(tree))


def test_an_archive_of_pickles_for_each_subject_equals_the_tree(tmp_path):
    for person in "001", "002":
        write_pickle(tmp_path / f"tree/{person}/nm-01/090/090.pkl", walk(int(person)))
        members = files_of(tmp_path / "tree" / person, f"{person}/") | {"SYNTHETIC.txt": b""}
        write_archive(tmp_path / f"packed/{person}.tar.gz", members)
    store, expected = gaittorch.load(tmp_path / "packed"), gaittorch.load(tmp_path / "tree")
    assert_same(store, expected)
    assert (store.synthetic, expected.synthetic) == (True, False)


def test_a_compressed_tar_is_only_read_forward_and_twice(files, tmp_path, monkeypatch):
    archive = write_archive(tmp_path / "set.tar.gz", dict(reversed(files.items())))
    starts, start, rewind = [], gzip.GzipFile.__init__, gzip._GzipReader._rewind

    def opening(self, filename=None, *arguments, **options):
        starts.extend([filename] if filename else [])
        start(self, filename, *arguments, **options)

    monkeypatch.setattr(gzip.GzipFile, "__init__", opening)
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda r: starts.append(0) or rewind(r))
    assert len(gaittorch.load(archive, workers=1).shards) == 3
    assert len(starts) == 2


def test_a_zips_directory_is_parsed_once(files, tmp_path, monkeypatch):
    archive = write_archive(tmp_path / "set.zip", files)
    calls, parse = [], zipfile.ZipFile._RealGetContents
    monkeypatch.setattr(zipfile.ZipFile, "_RealGetContents", lambda z: calls.append(1) or parse(z))
    assert len(gaittorch.load(archive, workers=1).shards) == 3
    assert len(calls) == 1


def test_listing_keeps_no_object_for_each_member(tmp_path):
    names = [f"{person}/walk/{frame}.png" for person in range(50) for frame in range(100)]
    archive = write_archive(tmp_path / "set.zip", dict.fromkeys(names, b""))
    tracemalloc.start()
    contents = list_archive(archive)
    gc.collect()  # Also empties the interpreter's lists of freed objects.
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(contents.counts.values()) == len(names)
    assert kept < 30 * len(names)


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_a_new_archive_costs_only_the_shards_that_differ(kind, files, tmp_path, monkeypatch):
    archive = write_archive(tmp_path / f"set.{kind}", files)
    gaittorch.pack(archive, tmp_path / "store")
    frame = "Silhouette_000-00/00002/00{}.png".format
    write_archive(archive, files | {frame(1): files[frame(2)]})
    done, prepare = set(), jobs.prepare_image_sequence
    monkeypatch.setattr(
        jobs, "prepare_image_sequence", lambda r, *a: done.add(r.subject) or prepare(r, *a)
    )
    store = gaittorch.pack(archive, tmp_path / "store", workers=1)
    assert done == {"00002"}
    assert_same(store, gaittorch.load(archive))


def test_an_archive_beside_its_half_unpacked_copy_gives_each_walk_once(tree, files, tmp_path):
    shutil.copytree(tree, tmp_path / "data")
    (tmp_path / "data/Silhouette_090-00/00003/006.png").unlink()
    write_archive(tmp_path / "data/set.zip", files)
    assert [walk.frames for walk in gaittorch.load(tmp_path / "data").walks] == [6] * 6


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_a_cut_off_archive_is_named_and_the_run_goes_on(kind, tree, tmp_path):
    for view in tree.iterdir():
        write_archive(tmp_path / f"{view.name}.{kind}", files_of(view))
    cut = tmp_path / f"Silhouette_000-00.{kind}"
    cut.write_bytes(cut.read_bytes()[:1100])
    store = gaittorch.load(tmp_path)
    assert {walk.view for walk in store.walks} == {"090"}
    assert [(s.path, "damaged" in s.reason) for s in store.skips] == [(cut.name, True)]


def test_a_broken_tar_header_is_not_taken_for_the_end(files, tmp_path):
    archive = write_archive(tmp_path / "set.tar", files)
    archive.write_bytes(archive.read_bytes().replace(b"090-00/00002", b"XXX-00/00002"))
    with pytest.raises(GaitError, match="broken header"):
        gaittorch.load(archive)


def test_one_damaged_member_of_a_zip_costs_only_itself(files, tmp_path):
    archive, name = write_archive(tmp_path / "set.zip", files), "Silhouette_000-00/00001/003.png"
    data = bytearray(archive.read_bytes())
    data[data.index(name.encode()) + len(name) + 40] ^= 1
    archive.write_bytes(data)
    store = gaittorch.load(archive)
    assert [walk.frames for walk in store.walks] == [5, 6, 6, 6, 6, 6]
    assert [(s.path, "set.zip" in s.reason) for s in store.skips] == [(name, True)]


def test_an_encrypted_zip_says_how_to_unpack_it(tmp_path):
    data = bytearray(write_archive(tmp_path / "a.zip", {"w/1.png": b"x"}).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "a.zip").write_bytes(data)
    with pytest.raises(GaitError, match=r"encrypted.*password.*7z x a\.zip"):
        gaittorch.load(tmp_path / "a.zip")


def test_video_in_an_archive_says_to_unpack_it(tmp_path):
    with pytest.raises(GaitError, match="unpack it first to use the videos"):
        gaittorch.load(write_archive(tmp_path / "a.zip", {"alice/walk.mp4": b"x"}))


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_escaping_names_links_and_clutter_are_not_read(kind, tree, files, tmp_path):
    name, image = next(iter(files.items()))
    extra = {f"{start}/{name}": image for start in ("..", "__MACOSX", "a/../..")}
    archive = write_archive(tmp_path / f"data/set.{kind}", files | extra)
    link = "Silhouette_000-00/00001/007.png"
    if kind == "zip":
        with zipfile.ZipFile(archive, "a") as file:
            info = zipfile.ZipInfo(link)
            info.external_attr = stat.S_IFLNK << 16
            file.writestr(info, str(tree / name))
    else:
        with tarfile.open(archive, "a") as file:
            header = tarfile.TarInfo(link)
            header.type, header.linkname = tarfile.SYMTYPE, str(tree / name)
            file.addfile(header)
    store = gaittorch.load(archive)
    assert_same(store, gaittorch.load(tree))
    assert [skip.reason.split()[0] for skip in store.skips] == ["names", "links"]
    assert sorted(tmp_path.rglob("*")) == [archive.parent, archive]


def test_bombs_are_refused_on_their_headers(tmp_path):
    data = bytearray(write_archive(tmp_path / "a.zip", {"w/1.png": b"x"}).read_bytes())
    data[data.index(b"PK\1\2") + 27] = 0x30
    (tmp_path / "a.zip").write_bytes(data)
    header = tarfile.TarInfo("w/1.png")
    header.size = 1 << 32
    (tmp_path / "b.tgz").write_bytes(gzip.compress(header.tobuf()))
    header.type = tarfile.XHDTYPE
    (tmp_path / "c.tgz").write_bytes(gzip.compress(header.tobuf()))
    with zipfile.ZipFile(tmp_path / "d.zip", "w", zipfile.ZIP_BZIP2) as file:
        file.writestr("w/1.png", b"x")
    for name, message in [
        ("a.zip", "10,000 times its size"),
        ("b.tgz", "10,000 times its size"),
        ("c.tgz", "a header claims"),
        ("d.zip", "not compressed with deflate"),
    ]:
        with pytest.raises(GaitError, match=message):
            discover(tmp_path / name)


@pytest.mark.parametrize(
    ("kind", "module", "message"), [("zip", limits, "for one file"), ("tgz", walk_files, "at once")]
)
def test_what_is_read_from_an_archive_is_bounded(
    kind, module, message, files, tmp_path, monkeypatch
):
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 100)
    with pytest.raises(GaitError, match=message):
        gaittorch.load(write_archive(tmp_path / f"set.{kind}", files), workers=1)
