import io

import pytest

from jobwise.client.tables import read_table
from jobwise.model.errors import InvalidRequest

ROWS = [{"name": "a b", "dose": "1,5"}, {"name": "007", "dose": ""}]


@pytest.mark.parametrize(
    "text",
    [
        'name,dose\na b,"1,5"\n007,\n',
        "\ufeffname;dose\r\na b;1,5\r\n007;\r\n;\r\n",
        "name\tdose\ra b\t1,5\r007\t\r",
        'name, dose\na b, "1,5"\n007, \n',
        "sep=;\nname;dose\na b;1,5\n007;",
        'Doses, as given in May\n\nname;dose\na b;1,5\n\n007;""\n',
        'Doses,,\n,,\nname,dose,\na b,"1,5",\n007,,\n',
    ],
)
def test_the_way_a_table_is_saved_does_not_change_it(text):
    assert read_table(io.BytesIO(text.encode()), "t") == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a,b\n", "at least one row"),
        (b"a,b\n1,2\n3,4\nSource: us\n", "t:4: this line has no"),
        (b"a,A\n1,2\n", "two columns"),
        (b'a,b\n1,"2\n', "quotes"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        (b"a,b\n1,2\n3,4\n5,6,7\n", "t:4: this row has a value under no heading"),
    ],
)
def test_an_unclear_table_is_refused(data, message):
    with pytest.raises(InvalidRequest, match=message):
        read_table(io.BytesIO(data), "t")
