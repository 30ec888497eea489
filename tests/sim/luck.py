"""How long things take, and which of them go wrong."""


class Luck:
    """A script's luck: everything takes a millisecond, and nothing fails unasked."""

    def network_delay(self):
        return 0.001

    read_delay = commit_delay = policy_delay = network_delay

    def poll_delay(self, longest):
        return longest

    def fails_a_commit(self):
        return False

    repeats_a_transaction = loses_a_notice = fails_a_commit


class SeededLuck(Luck):
    """Each seed has its own weather, since a run in which everything is slow finds little."""

    def __init__(self, random):
        self._random = random
        self._slow_commits = random.choice([0, 0.03, 0.15])
        self._slow_reads = random.choice([0, 0, 0.05])
        self._slow_policies = random.choice([0, 0.2, 0.6])
        self._failures = random.choice([0, 0, 0.03])

    def network_delay(self):
        return self._delay(0.005, 0.02, 0.3)

    def read_delay(self):
        return self._delay(0.002, self._slow_reads, 0.1)

    def commit_delay(self):
        return self._delay(0.01, self._slow_commits, self._random.choice([0.2, 0.2, 1.5]))

    def policy_delay(self):
        return self._delay(0.002, self._slow_policies, 0.8)

    def poll_delay(self, longest):
        return self._random.uniform(0, longest)

    def fails_a_commit(self):
        return self._random.random() < self._failures

    def repeats_a_transaction(self):
        return self._random.random() < 0.02

    def loses_a_notice(self):
        return self._random.random() < 0.2

    def _delay(self, usual, chance_of_slow, slow):
        return self._random.uniform(0, slow if self._random.random() < chance_of_slow else usual)
