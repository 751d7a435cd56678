import pytest

import tilewright as tw
from support.damage import damaged
from support.shared import shared
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends import load_graph
from tilewright.compiler.frontends.topology import import_topology

HEADER = (
    "Layer name,IFMAP Height,IFMAP Width,Filter Height,Filter Width,Channels,Num Filter,Strides\n"
)
CLEAN = HEADER + "first,12,9,3,2,4,5,2\nsecond_DP,6,6,3,3,4,2,1\n"


def layers(text, **options):
    graph = import_topology(text.encode(), "net.csv", **options)
    return [(n.name, n.inputs[0].shape, n.inputs[1].shape, n.output.shape) for n in graph.nodes]


def test_output_sides_round_up_and_dp_means_depthwise():
    assert layers(CLEAN) == [
        ("first", (1, 12, 9, 4), (5, 3, 2, 4), (1, 6, 5, 5)),
        ("second_DP", (1, 6, 6, 4), (8, 3, 3, 1), (1, 4, 4, 8)),
    ]


def test_products_take_a_batch_and_repeated_names_stay_apart():
    assert layers("Layer,M,N,K,\n1,2,3,4,\n1,5,6,7,", batch=2) == [
        ("1", (4, 4), (3, 4), (4, 3)),
        ("1_1", (10, 7), (6, 7), (10, 6)),
    ]


def test_a_second_stride_is_the_widths():
    assert layers(HEADER + "a,9,9,1,1,1,1,2,4,")[0][3] == (1, 5, 3, 1)


def test_products_need_no_names():
    assert layers("M,N,K\n4,16,64\n8,32,16\n") == [
        ("layer_2", (4, 64), (16, 64), (4, 16)),
        ("layer_3", (8, 16), (32, 16), (8, 32)),
    ]


@pytest.mark.parametrize("header", ["Name,Rows,Cols,Depth\n", "Layer,M,N,K\n", "Title\n"])
@pytest.mark.parametrize("row", ['a,4,16,"1,024"', "a,4,16", "a,4,x,y", "a,4,16,-8", "a,4,16,1k"])
def test_a_faulty_first_layer_is_not_taken_for_a_title(header, row):
    with pytest.raises(TilewrightError, match=r"net\.csv, line 2: [NK] is"):
        layers(f"{header}{row}\nsecond,8,32,16\n")


def test_a_spreadsheets_error_is_not_taken_for_a_remark():
    with pytest.raises(TilewrightError, match="line 3: M is '#DIV/0!'"):
        layers("M,N,K\n#4,8,8\n#DIV/0!,16,64\n8,32,16\n")


@pytest.mark.parametrize(("mark", "word"), [(";", "semicolons"), ("\t", "tabs"), ("|", "bars")])
def test_another_separator_is_named_and_its_row_is_not_taken_for_a_title(mark, word):
    with pytest.raises(TilewrightError, match=f"line 1: the cells are separated by {word}"):
        layers(CLEAN.replace(",", mark) + "# a remark, with a comma")
    with pytest.raises(TilewrightError, match=f"line 4: the cells are separated by {word}"):
        layers(CLEAN + "third,8,8,3,3,4,5,1".replace(",", mark))


@pytest.mark.parametrize("row", ["a 16 32 64", "c1,224x224,3x3,3x64,s1"])
def test_a_first_row_in_another_notation_is_not_taken_for_a_title(row):
    with pytest.raises(
        TilewrightError, match=r"line 1: .* If the line is a title, begin it with #"
    ):
        layers(f"{row}\nb,16,32,64\n")


def test_a_short_row_does_not_turn_a_convolution_into_a_product():
    with pytest.raises(TilewrightError, match="line 2: Filter Width is missing"):
        layers("name,H,W,R,S,C,K,stride\nfc,16,16,3\n")


def test_a_header_may_begin_as_a_remark():
    assert layers("# Layer,M,K,N\na,1,2,3") == layers("a,1,3,2")


def test_only_a_column_of_strides_is_a_second_stride():
    header, row = "name,H,W,R,S,C,K,stride,", "\na,9,9,1,1,1,1,2,4"
    for title in ("sw", "Stride W", "width stride"):
        assert layers(header + title + row)[0][3] == (1, 5, 3, 1)
    assert layers(header + "groups" + row)[0][3] == (1, 5, 5, 1)
    assert notes(header + "groups" + row)[-1] == "The column 'groups' (line 2) is ignored."


def notes(text):
    return import_topology(text.encode(), "net.csv").notes[1:]


def test_what_could_matter_and_is_not_used_gets_a_note():
    rows = "a,4,8,8,3:4,\nb,4,8,8,1:1,\nc,4,8,8,3:4,\n"
    for header in ("Layer,M,N,K,Sparsity,\n", "Layer,M,N,K,\n", "Name,Rows,Cols,Depth,Ratio,\n"):
        assert layers(header + rows) == layers("Layer,M,N,K\na,4,8,8\nb,4,8,8\nc,4,8,8")
        assert notes(header + rows)[-1:] == (
            "The sparsity ratio 3:4 (line 2 and 1 more) is ignored: it is not within 2:4, so the "
            "layer runs dense.",
        )
    assert notes("Layer,M,N,K,Batch,Remark\na,4,8,8,12,first") == (
        "The column 'Batch' (line 2) is ignored.",
    )
    assert notes("Name,Rows,Depth,Cols\na,4,8,8") == (
        "The titles are not SCALE-Sim's, so the columns are read as M, N, K.",
    )
    assert notes(CLEAN) == notes("Layer,M,N,K,Sparsity,\nb,4,8,8,1:1,") == ()


def test_in_scale_sims_own_form_a_number_after_the_last_comma_is_no_stride():
    text = HEADER.replace("\n", ",\n") + "a,9,9,1,1,1,1,2,4"
    assert layers(text)[0][3] == (1, 5, 5, 1)
    assert notes(text) == ("A number after the last comma (line 2) is ignored.",)


SAVED = {
    "remarks": CLEAN.replace(",2\n", ",2,#dw, 3x2\n").replace(",1\n", ",1, depthwise\n"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  ,\u00a0"),
    "trailing": CLEAN.replace("\n", ",,\n"),
    "blank": CLEAN.replace("\n", "\n\n,,,\n"),
    "titles": "My network, 2024\n" + CLEAN.replace("second", "Stage two,\n" + HEADER + "second"),
    "numbered titles": "Batch,1,Bits,8\n"
    + CLEAN.replace("second", "Net 50 stage 2 block 1\nsecond"),
    "headless": CLEAN.removeprefix(HEADER),
    "other-header": CLEAN.replace(HEADER, "name,h,w,r,s,c,k,stride\n"),
    "upper": CLEAN.replace(HEADER, HEADER.upper()),
    "quoted": CLEAN.replace("first,12", '"first","12"'),
    "decimals": CLEAN.replace("12", "12.0"),
    "total": CLEAN + "Total,18,15,6,5,8,7,3\n",
    "reordered": "\n".join(",".join(row.split(",")[::-1]) for row in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(form):
    assert layers(SAVED[form]) == layers(CLEAN)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c,8,8,3,3,4,5", "Strides is missing"),
        ("c,8", "IFMAP Width is missing"),
        ("c,8,8,3,3,four,5,1", "Channels is 'four'"),
        ("c,8,8,3,3,1.000,5,1", "Channels is '1.000'"),
        ('c,8,8,3,3,"4,0",5,1', "Channels is '4,0', and must be a whole number from 1 up, in dig"),
        ("c,8,8,3,3,1.2E+01,5,1", "Channels is '1.2E.01', and must be .* in digits"),
        ("c,8,8,3,3,4,5,0", "Strides is '0'"),
        ("c,2,8,3,3,4,5,1", "the 3x3 filter is larger than the 2x8 input"),
        ("c,8,8,3,3,4,5,1,1,7", "'7' is one value too many"),
        ("c,99999,99999,3,3,4,5,1", "above the limit"),
    ],
)
def test_a_bad_row_is_named_with_its_line(row, message):
    with pytest.raises(TilewrightError, match=rf"net\.csv, line 4: .*{message}"):
        layers(CLEAN + row)


def test_damaged_files_give_a_graph_or_one_error():
    refused = 0
    for data in damaged(CLEAN.encode(), 300, b'0123,,;\t\n\r" -.:x\x00\xff'):
        try:
            assert import_topology(data, "net.csv").nodes
        except TilewrightError:
            refused += 1
    assert 0 < refused < 300


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("Googlenet", 58),
        ("NCF", 12),
        ("NCF_recommendation", 8),
        ("UNet_maestro", 23),
        ("alexnet", 5),
    ],
)
def test_real_topologies_load_with_every_layer(name, count):
    assert len(load_graph(shared(f"topologies/{name}.csv")).outputs) == count


def test_a_file_of_unnamed_products_gives_a_layer_for_each_row():
    layers = tw.compile(shared("cases/topologies/mnk.csv")).report().layers
    assert [layer.macs for layer in layers] == [4 * 16 * 64, 8 * 32 * 16]
