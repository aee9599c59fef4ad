import torch
from hypothesis import given
from hypothesis import strategies as st

from semifed.core.message import Message
from semifed.core.seeds import derive
from semifed.core.text import printable

json_values = st.none() | st.booleans() | st.integers() | st.text() | st.floats(allow_nan=False)


@given(st.dictionaries(st.text(), json_values), st.integers(0, 5))
def test_a_message_survives_bytes_and_nesting(values, size):
    tensor = torch.arange(size * 2.0).view(size, 2).T
    message = Message({"a": tensor, "same memory": tensor, "n": torch.tensor(3)}, values)
    other = Message({"a": torch.ones(1)}, {"x": 1}).nested("part-2")
    back = Message.from_bytes((message.nested("part") | other).to_bytes()).section("part")
    assert back.values == values
    assert back.tensors.keys() == message.tensors.keys()
    assert all(back.tensors[name].equal(message.tensors[name]) for name in back.tensors)


def test_seeds_depend_on_every_part_of_their_key():
    assert len({derive(1, 23), derive(12, 3), derive("1", 23), derive(1, 23, "")}) == 4


def test_control_characters_are_spelt_out():
    assert printable("é\x1b[2J.jpg") == "é\\x1b[2J.jpg"
