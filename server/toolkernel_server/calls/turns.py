"""Divides the turns of a session between callers and plans.

Callers number their turns from 0 upwards. Plans have the negative turns to themselves, so a plan's
call never shares a key with a caller's. A task's first call is generation 1 and has the turn -1.
Each resume that runs the task again makes the next generation, with the next lower turn.
"""

FIRST_CALLER_TURN = 0


def plan_turn(generation: int) -> int:
    """Return the turn of a task's call. Generation 0, which has no call, gives 0."""
    return -generation


def plan_generation(turn: int) -> int:
    return -turn


def plan_turns_through(turn: int) -> range:
    """Return this turn and those of the generations before it, the latest first."""
    return range(turn, FIRST_CALLER_TURN)


def previous_plan_turn(turn: int) -> int:
    return turn + 1
