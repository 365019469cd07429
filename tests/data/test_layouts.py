import pytest

import gaittorch
from gaittorch import GaitError
from gaittorch.data.discovery.layouts import discover
from tests.trees import touch, write_lab


def names(data, layout=None):
    return [record.name for record in discover(data, layout).records]


@pytest.mark.parametrize(
    ("path", "layout", "name"),
    [
        ("001/nm-01/090/090.pkl", "opengait", "001/nm-01/090"),
        ("00012/01/000/000.pkl", "opengait", "00012/01/000"),
        ("001/bg-02/018/001-bg-02-018-001.png", "casia-b", "001/bg-02/018"),
        ("001/001/cl-01/180/001-cl-01-180-001.png", "casia-b", "001/cl-01/180"),
        ("001/fq01/057.png", "casia-c", "001/fq-01"),
        ("fyc/45_3/fyc-45_3-001.png", "casia-a", "fyc/03/045"),
        ("00034/gallery_10km/00000001.png", "ou-treadmill-a", "00034/10km-gallery"),
        ("Silhouette_195-01/10307/0001.png", "ou-mvlp", "10307/01/195"),
        ("GEI/195-01/10307.png", "ou-mvlp-gei", "10307/01/195"),
        ("gei/001/nm-01/001-nm-01-090.png", "casia-b-gei", "001/nm-01/090"),
        ("moboBgSub/04006/slowWalk/vr03_7/sil10001.pbm", "mobo", "04006/slowwalk/vr03_7"),
        ("videos/001-nm-01-090.avi", "casia-b-video", "001/nm-01/090"),
        ("videos/01002fs01.avi", "casia-c-video", "002/fs-01"),
        ("walking/person07_walking_d3_uncomp.avi", "kth", "07/d3"),
        ("alice/monday.MOV", "folders", "alice/monday.MOV"),
        ("alice/monday/0001.png", "folders", "alice/monday"),
    ],
)
def test_a_layout_is_recognised_from_any_level(path, layout, name, tmp_path):
    touch(tmp_path / "步态 data", path)
    leaf = (tmp_path / "步态 data" / path).parent
    for root in leaf, *(parent for parent in leaf.parents if parent.is_relative_to(tmp_path)):
        assert (discover(root).layout, names(root)) == (layout, [name])


def test_a_labs_folders_may_be_wrapped_doubled_linked_and_cluttered(tmp_path):
    clutter = "__MACOSX/x/alice/w1/1.png", "x/.DS_Store", "x/bob/w2/._1.png", "x/bob/Thumbs.db"
    root = touch(
        tmp_path / "lab", "x/alice/alice/w1/1.png", "x/bob/w10/1.png", "x/bob/w2/1.png", *clutter
    )
    touch(tmp_path, "disk/0042/w1/1.png", "lab/preview.png")
    (root / "x/carol").symlink_to(tmp_path / "disk/0042")
    (root / "x/bob/loop").symlink_to(root)
    assert names(root) == ["alice/w1", "bob/w2", "bob/w10", "carol/w1"]
    assert [(skip.kind, skip.path) for skip in discover(root).skips] == [("stray path", ".")]


def test_a_folder_inside_a_walk_does_not_replace_it(tmp_path):
    touch(tmp_path, "alice/w1/1.png", "bob/w1/1.png", "bob/w1/rejected/2.png")
    assert names(tmp_path) == ["alice/w1", "bob/w1"]


def test_what_does_not_fit_is_reported(tmp_path):
    touch(tmp_path, "001/fn00/1.png", "001/fn01/1.png", "001/old/1.png", "002.tar.gz")
    assert {skip.path for skip in discover(tmp_path).skips} == {"001/old", "002.tar.gz"}


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no videos, silhouette images"),
        (["001.rar"], "unpack it first"),
        (["001.tar.gz"], "001.tar.gz: a damaged archive"),
        (["Seq00/0000024/1.png"], "looks like OU-LP"),
        (["b/001/nm-01/090/090.pkl", "c/001/fn00/1.png"], "several data sets"),
        (["a/001/fn00/1.png", "b/001/fn00/1.png"], "found more than once"),
        (["gallery/alice/1.png", "probe/alice/1.png"], "which folder .* names the person"),
        (["train/alice/w/1.png", "test/bob/w/1.png"], "which folder .* names the person"),
    ],
)
def test_an_ambiguous_or_empty_folder_names_the_cause(paths, message, tmp_path):
    with pytest.raises(GaitError, match=message):
        discover(touch(tmp_path, *paths))


def test_the_layout_can_be_chosen(tmp_path):
    touch(tmp_path, "alice/coat/w/1.png", "bob/001/fn00/1.png")
    assert names(tmp_path, "folders") == ["alice/coat/w", "bob/001/fn00"]
    assert names(tmp_path, "casia-c") == ["001/fn-00"]


CLEAN = "path,subject,condition,take,view\nalice/walk1,001,nm,01,090\nbob/walk1,Zoë,bg,02,000\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("01,090", "1.0,90.0").replace("02,000", "2.0,0.0"),
        CLEAN.replace("nm", "\uff4e\uff4d\xa0\0"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("path", "PATH"),
        "My walks,,\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("/", "\\").replace("nm,01,090", "NM,1,90").replace("ë", "e\u0308"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(text, tmp_path):
    (write_lab(tmp_path, takes=1) / "walks.csv").write_bytes(text.encode())
    walks = gaittorch.load(tmp_path / "walks.csv").walks
    assert [(walk.name, walk.frames) for walk in walks] == [
        ("001/nm-01/090", 8),
        ("Zoë/bg-02/000", 8),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,person\na,b", "no header row"),
        (b"path,subject\n", "no walks"),
        (b"path,subject,veiw\na,b,c", "Rename it view"),
        (b"path,subject\na,", "line 2 has no subject"),
        (b"path,subject\na,Smith, J", "more cells"),
        (b"path,subject\na,x\n./a/,y", "line 3 lists a again"),
        (b"path,subject\na,001\nb,1", "'1', and another has '001'"),
        (b"path,subject\na,Zo\xeb", "not UTF-8"),
        (b"path,subject\nnowhere,x", "nowhere: No such file"),
    ],
)
def test_a_doubtful_manifest_names_the_cause(content, message, tmp_path):
    (tmp_path / "walks.csv").write_bytes(content)
    with pytest.raises(GaitError, match=message):
        gaittorch.load(tmp_path / "walks.csv")
