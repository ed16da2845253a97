"""A second check of a board's labels, which shares no code with the simulator that made them."""

from nullarm.executor.rows import Row

_LEFT = {"left", "forward", "earlier", "up", "leftward", "ahead"}
_RIGHT = {"right", "backward", "later", "down", "rightward", "back"}
_NUMBERS = {
    word: number
    for number, words in enumerate(
        ("1 one first 1st front", "2 two second 2nd middle", "3 three third 3rd last back"), 1
    )
    for word in words.split()
}


def follows(row: Row) -> bool:
    """Whether the answer and the final state follow from the program. A move is swaps with neighbours."""
    places = {name: place for place, name in enumerate(row.names, 1)}
    for move in row.moves:
        for _ in range(move.amount):
            here = places[move.name]
            there = here - 1 if move.direction == "left" else here + 1
            places = {
                name: {here: there, there: here}.get(place, place) if 1 <= there <= 3 else place
                for name, place in places.items()
            }
    return places.get(row.answer) == row.query and [places.get(name) for name in row.final_state] == [1, 2, 3]


def says(row: Row) -> bool:
    """Whether the text, read at its spans, states the program."""
    said = {role: [row.text[start:end].lower() for start, end in spans] for role, spans in row.spans.items()}
    return (
        said["names"] == list(row.names)
        and said["entity"] == [move.name for move in row.moves]
        and [_NUMBERS.get(word) for word in said["amount"]] == [move.amount for move in row.moves]
        and [_NUMBERS.get(word) for word in said["query"]] == [row.query]
        and [(word in _LEFT, word in _RIGHT) for word in said["direction"]]
        == [(move.direction == "left", move.direction == "right") for move in row.moves]
    )
