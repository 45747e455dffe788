"""What the learner found, in the form of the reference's."""


def merges_of(rounds):
    return [*map(tuple, rounds.merges.tolist())]
