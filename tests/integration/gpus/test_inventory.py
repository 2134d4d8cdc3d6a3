import ctypes.util

import pytest
from support.gpus import NO_PERMISSION, VERSION_MISMATCH, Card, with_devices
from support.machine import need, need_root

from jobwise.gpus.inventory import parse_list
from jobwise.model.errors import InvalidRequest
from jobwise.model.units import GIB


def ids(ask, declared=None):
    return ask(f"[card.id for card in find_gpus({declared!r})]")


def test_cards_are_found_and_a_list_picks_among_them(nvml, player):
    ask, last = player(nvml.env), nvml.cards[2]
    assert ask("find_gpus(None)")[2] == {
        "id": "2",
        "uuid": last.uuid,
        "name": last.name,
        "memory": 16 * GIB,
        "vendor": "nvidia",
    }
    assert ids(ask) == ["0", "1", "2"]
    assert ids(ask, f"{last.uuid.upper()}, 0") == ["2", "0"]
    assert ids(ask, last.uuid[:12]) == ["2"]
    assert ids(ask, "none") == []
    assert f"2 ({last.name}, {last.uuid})" in ids(ask, "3")
    assert "twice" in ids(ask, f"2,{last.uuid}")


def test_the_starters_own_variable_is_read_as_cuda_reads_it(nvml, player):
    ask = player(nvml.env)
    for value, expected in {
        "2,0": ["2", "0"],
        "": [],
        "-1": [],
        "NoDevFiles": [],
        "1,7,2": ["1"],
        "GPU-": [],
        f"{nvml.cards[1].uuid}, 2": ["1", "2"],
    }.items():
        ask(f"os.environ.update(CUDA_VISIBLE_DEVICES={value!r})")
        assert ids(ask) == expected, value
    assert "CUDA_VISIBLE_DEVICES hides GPU 0" in ids(ask, "0,1")


def test_uuids_are_the_ids_where_cuda_would_count_differently(nvml, player):
    ask = player(nvml.env)
    nvml.cards[0].error = NO_PERMISSION
    nvml.save()
    assert ids(ask) == [card.uuid for card in nvml.cards[1:]]
    nvml.cards[0].error = 0
    nvml.cards += [Card("MIG-aa", instance_of=0), Card("MIG-bb", instance_of=0)]
    nvml.save()
    assert ids(ask, "0,2") == ["MIG-aa", "MIG-bb", nvml.cards[2].uuid]
    assert ids(ask, "MIG-bb") == ["MIG-bb"]


def test_a_broken_driver_finds_nothing_and_says_why(nvml, player):
    nvml.init_error = VERSION_MISMATCH
    nvml.save()
    ask = player(nvml.env)
    assert ids(ask) == []
    assert "mismatch" in ask("nvml.problem()")
    assert ids(ask, "1,3") == ["1", "3"]


def test_the_binding_is_imported_only_with_a_driver(player):
    ask = player()
    ids(ask)
    assert ask("'pynvml' in sys.modules") == bool(ctypes.util.find_library("nvidia-ml"))


@pytest.mark.parametrize("text", ["0,1,2", " 0, 1 ,2,\r\n", "0 1 2", "0-2", "00,01-02"])
def test_a_list_as_people_type_it(text):
    assert parse_list(text) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no GPU"),
        ("0,none", '"none" is not'),
        ("-1", '"-1" is not'),
        ("3-1", '"3-1" is not'),
        ("0.5", '"0.5" is not'),
        ("\x1b[2J", r'"\x1b[2J" is not'),
        ("0,0-1", "GPU 0 twice"),
        ("0-999", "more than 256"),
    ],
)
def test_a_bad_list_is_refused(text, words):
    with pytest.raises(InvalidRequest) as raised:
        parse_list(text)
    assert words in str(raised.value)


CUDA, ROCR, HIP = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP"))
ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
NO_AMD = {ROCR: "", HIP: ""}


@pytest.mark.parametrize(
    ("devices", "with_cards", "without"),
    [
        ((), {CUDA: "1,3", **ORDER}, {CUDA: ""}),
        (("kfd",), {ROCR: "1,3", HIP: "0,1", CUDA: "0,1"}, {CUDA: "", **NO_AMD}),
        (("kfd", "nvidiactl"), {CUDA: "1,3", **ORDER, **NO_AMD}, {CUDA: "", **NO_AMD}),
    ],
)
def test_a_job_sees_only_its_own_cards(no_nvml, player, devices, with_cards, without):
    need_root()
    need("unshare", "mount")
    ask = player(no_nvml, with_devices(*devices))
    assert ask("variables(find_gpus('1,3'))") == with_cards
    assert ask("variables(())") == without
