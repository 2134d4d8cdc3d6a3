import io

import pytest

from jobwise.client.tables import columns_of_script, read_table
from jobwise.model.errors import InvalidRequest

ROWS = [{"name": "a b", "dose": "1,5"}, {"name": "007", "dose": ""}]


@pytest.mark.parametrize(
    "text",
    [
        'name,dose\na b,"1,5"\n007,\n',
        "\ufeffname;dose\r\na b;1,5\r\n007;\r\n;\r\n",
        "name\tdose\ra b\t1,5\r007\t\r",
        'name, dose\na b, "1,5"\n007, \n',
        'name,DOSE\na b,"1,5"\n007,\n',
        "sep=;\nname;dose\na b;1,5\n007;",
        'Doses, as given in May\n\nname;dose\na b;1,5\n\n007;""\n',
        'Doses,,\n,,\nname,dose,\na b,"1,5",\n007,,\n',
    ],
)
def test_the_way_a_table_is_saved_does_not_change_it(text):
    assert read_table(io.BytesIO(text.encode()), "t", "fit {dose}") == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\n", "at least one row"),
        (b"a,b\n1,2\n3,4\nSource: us\n", "t:4: this line has no"),
        (b"Doses\na,b\n1,2\n3,4\n", "t:1: this line may be a title"),
        (b"a,index\n1,ACGT\n", "Write {_index}"),
        (b"a,b\n1,2\n3,4\nTotal,6\n", "t:4: this line seems to be a total"),
        (b"a,b,c\n,kg,m/s\nx,1,2.5\ny,NA,1e3\n", "t:2: .* may give units"),
        (b"a;b\n[-];[K]\nx;1,5\n", "t:2: .* may give units"),
        ("a,b,c\nid,mg,\u00b0C\nx,<5,2\n".encode(), "t:2: .* may give units"),
        (b"a,b,c\nid,kcal/mol,1\nx,1,2\n", "t:2: .* may give units"),
        (b"a,b\n,reads\nx,1\n", "t:2: .* may give units"),
        (b"a,b\nUnits,V\n[0],v_oc\nx,1\ny,2\n", "t:2: .* may give units"),
        (b"a,b\ns,K\n1,2\n", "t:2: .* may give units"),
        (b"a;b\nx;1.000,5\ny;2,5\nSum;1.003\n", "t:4: this line seems to be a total"),
        (b"a,b\nx,1\n# y,2\n", "t:3: this line starts with #"),
        (b"#a\tb\n#q2:types\tnumeric\nx\t1\n", "t:2: this line starts with #"),
        (b"a,b,c\n,,-\nx,y,2\n", "t:2: .* may give units"),
        (b"a,b,c\nname,reads,wells\nx,1,2\n", "t:2: .* may give units"),
        (b"a,b\nname,reads\nx,1\ny,2\n", "t:2: .* may give units"),
        (b"a,b\nname,10^6 cells\nx,1\n", "t:2: .* may give units"),
        (b"a,b\nname,min\nx,1\n", "t:2: .* may give units"),
        (b"a,b,c\nx,adaptive,none_yet\ny,2,3\n", "t:2: this line has 'adaptive' over numbers"),
        (b"a,b,c\nx,min,M\ny,2,3\n", "t:2: this line has 'min' over numbers"),
        (b"ann,liver\nbob,lung\n", "t:1: this line is of the same kind"),
        (b"ann\nbob\ncid\n", "t:1: this line is of the same kind"),
        (b"ann,NA\nbob,2\ncid,3\n", "t:1: this line is of the same kind"),
        (b"control,liver\nt1,lung\nt2,brain\n", "t:1: this line is of the same kind"),
        (b"chrX\nchr1\nchr2\n", "t:1: this line is of the same kind"),
        (b"name,b,c,d\nunit,kg,m,25\na,1,2,x\nb,2,3,y\n", "t:2: .* may give units"),
        (b"name,b,c,d\nx,data/x,reads,hours\na,data/a,1,3\n", "t:2: .* may give units"),
        (b"name\nreads\n1\n2\n", "t:2: .* may give units"),
        (b"x,PLA,225\ny,PETG,230\n", "t:1: this line has numbers"),
        (b"s1,liver\ns2,lung\n", "t:1: this line has 's1', which is like"),
        (b"ann,ann.fq.gz\nbob,bob.fq.gz\n", "has 'ann.fq.gz'"),
        (b"ann,raw/a\nbob,raw/b\n", "has 'raw/a'"),
        (b"ann,control\nbob,treated\ncid,control\n", "has 'control'"),
        (b"a,A\n1,2\n", "two columns"),
        (b'a,b\n1,"2\n', "quotes"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "t:4: this row has a value under no heading"),
    ],
)
def test_an_unclear_table_is_refused(data, message):
    with pytest.raises(InvalidRequest, match=message):
        read_table(io.BytesIO(data), "t", "fit {index}")


@pytest.mark.parametrize(
    ("text", "command", "values"),
    [
        (",a,b\nr1,1,2\nr2,3,4\n", "", ["1", "3"]),  # as pandas saves it
        ('"","a"\n"r1",1\n"r2",3\n', "", ["1", "3"]),  # and R
        ("a\n1,5\n2,5\n", "{a}", ["1,5", "2,5"]),
        ("a\nSmith, J\nDoe, K\n", "$JOBWISE_EACH_A", ["Smith, J", "Doe, K"]),
        ("Run 5,2024-01-01\na,b\n1,2\n", "{a}", ["1"]),
        ("a,b\nx,auto\ny,2\n", "", ["x", "y"]),
        ("a,b,c\nx,auto,default\ny,2,3\n", "", ["x", "y"]),
        ("a,b,c\nx,2G,1:00:00\ny,4000,60\n", "", ["x", "y"]),
        ("a,b\nx,adaptive\ny,2\nz,adaptive\nv,3\nw,4\n", "{a}", [*"xyzvw"]),
        ("a,b,c\nx,x.fq,#N/A\ny,y.fq,2\n", "{a}", ["x", "y"]),
        ("a,b\ns1,adaptive\ns2,2\n", "{a}", ["s1", "s2"]),
        ("a,b\nresnet,full\nvit,32\n", "{a}", ["resnet", "vit"]),
        ("a,b,c\nx,1/3,50%\ny,0.5,2\n", "{a}", ["x", "y"]),
        ("a,b,c\nx,ND,#DIV/0!\ny,0.5,2\n", "{a}", ["x", "y"]),
        ("a,b\ns1,A\ns2,2\n", "{a}", ["s1", "s2"]),
        ("a,R1\nx,x_1.fq\ny,y_1.fq\n", "", ["x", "y"]),
        ("a,t0\nx,1.5\ny,2\n", "", ["x", "y"]),
        ("a,paired\nx,TRUE\ny,FALSE\n", "", ["x", "y"]),
        ("a,Sample ID\nx,ann\ny,bob\n", "", ["x", "y"]),
        ("a,b\nx,ann.fq\ny,raw/bob\n", "", ["x", "y"]),
        ("a,b\nann,liver\nbob,lung\n", "{b}", ["ann", "bob"]),
        ('a,b\nx,"[1,2]"\ny,2\n', "", ["x", "y"]),
        ("a,b\nx,1\n,\n[Cloud_Data],\nc,d\n", "{a}", ["x"]),
        ("a,b\n# treated\nx,1\n## controls,\ny,2\n", "", ["x", "y"]),
        ("a,b\n#1,x\n#2,y\n", "{a}", ["#1", "#2"]),
        ('a,b\n"#f00",x\nred,y\n', "{a}", ["#f00", "red"]),
        ("a,2023,2024\nx,1,2\n", "{a}", ["x"]),
        ("[Header]\n" + "key,value\n" * 30 + "[Data]\na,b,c\nx,y,z\n", "{a}", ["x"]),
        ("a,b\ninf,inf\n1,2\n", "", ["inf", "1"]),
        ("a,b\nNA,NA\n1,2\n", "", ["NA", "1"]),
        ("a,b\nauto,1\n1,2\n", "", ["auto", "1"]),
        ("Doses\na\n1\n2\n", "{a}", ["1", "2"]),
        ("a,\u6e29\u5ea6\n1,20\n", "{column2}", ["1"]),
    ],
)
def test_no_row_is_taken_for_the_header(text, command, values):
    assert [row["a"] for row in read_table(io.BytesIO(text.encode()), "t", command)] == values


def test_row_names_are_the_first_column():
    rows = read_table(io.BytesIO(b'"","a"\n"r1",1\n'), "t", "fit {column1}")
    assert rows == [{"column1": "r1", "a": "1"}]


@pytest.mark.parametrize("words", [["bash", "run.sh", "."], ["sh", "-c", "bash run.sh 2"], ["run"]])
def test_a_scripts_columns_are_found(tmp_path, monkeypatch, words):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for script in (tmp_path / "run.sh", tmp_path / "bin/run"):
        script.write_bytes(b'echo "$JOBWISE_EACH_TISSUE" {who} \xff\n')
        script.chmod(0o755)
    assert columns_of_script(words, str(tmp_path)) == {"TISSUE"}


def test_a_scripts_columns_confirm_a_header_and_choose_none():
    rows = read_table(io.BytesIO(b"Donors\nwho,tissue\nann,liver\n"), "t", "", {"TISSUE"})
    assert rows == [{"who": "ann", "tissue": "liver"}]
    table = io.BytesIO(b"who,kind\nann,ctl\nbob,sample\ncid,ctl\n")
    assert len(read_table(table, "t", "", {"SAMPLE", "WHO"})) == 3
