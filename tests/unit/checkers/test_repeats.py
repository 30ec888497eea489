"""Each rule on a model's repeats rejects a planted history, and passes a sound one."""

from datetime import UTC, datetime

from msgspec.structs import replace

from soak.history import Finding, Review, Try
from tests.support.histories import DECLINED, HUNG, LATE, SUCCESS, Planter, check, rules
from toolkernel import CallRef, Effect, Resolution, ToolCall, ToolResult

ORDER = "acme:order#"
HELD, BORROWED = "denied:none", "queued completed"
RAISED = "started acted raised crashed"


class Order(Planter):
    """One model's calls, which are numbered from 1. The model hears each one's end."""

    def __init__(self, tool="charge"):
        super().__init__()
        self._tool, self._tries = tool, []
        self._of, self._output, self._amount = None, None, 5
        self.history.orders[ORDER] = []
        self.again()

    def again(self):
        """Begin another intent."""
        self.history.orders[ORDER].append([])
        return self

    def send(self, story, *, of=None, output=None, key=None, amount=5):
        """The call names the call `of`. If it succeeds, it has the output of the call `output`."""
        self._of, self._output, self._amount = of, output, amount
        self._tries.append(this := Try(mark := f"{ORDER}{len(self._tries) + 1}"))
        self.history.orders[ORDER][-1].append(this)
        self.call(story, mark.removeprefix("acme:"), self._tool, key=key, timeout=1, order=ORDER)
        if story:
            this.effect = self.history.answers[-1][1].effect
            self.history.reviews[mark] = Review(None, story in (HUNG, RAISED))
        return self

    def unheard(self, *, noticed_after=0.5):
        """The model got no answer, and the kernel knew so this long after the call's end."""
        self._tries[-1].effect, self._tries[-1].noticed = None, self.now + noticed_after
        self.history.answers.pop()
        return self

    def resolved(self, number, effect, *, by="acme", output=None):
        mark, at = f"{ORDER}{number}", datetime.fromtimestamp(self.now, UTC)
        output_json = f'"{ORDER}{output or number}"'
        found = Resolution(effect=effect, resolved_by=by, resolved_at=at, output_json=output_json)
        self.history.reviews[mark] = Review(found, False)
        return self.add(findings={mark: Finding(effect, self.now)} if by == "acme" else {})

    def retold(self, content):
        mark, result = self.history.answers[-1]
        return self.add(answers=[(mark, replace(result, content=content))])

    def _success(self, mark):
        return ToolResult.success(f"{ORDER}{self._output}" if self._output else mark)

    def _describe(self, id, turn):
        input = {"mark": ORDER, "amount": self._amount}
        call = ToolCall.of(self._tool, input, id=id, turn=len(self._tries))
        return replace(call, repeat_of=self._of and CallRef(id=f"order#{self._of}"))


def hung(tool="charge"):
    return Order(tool).send(HUNG, key="first")


def abandoned(tool="charge", **options):
    return Order(tool).send(SUCCESS).unheard(**options)


def borrowing(order, of=1, **options):
    return order.send(BORROWED, **{"of": of, "output": of} | options)


def settled(key="first", output=2):
    repeated = hung("fetch").send(SUCCESS, of=1, key=key)
    return repeated.resolved(1, Effect.APPLIED, by="toolkernel", output=output)


def killed(replica):
    """No reply left the kernel, and a server died just after the call had ended."""
    order = abandoned(noticed_after=2).set(replies=set())
    return order.call(f"kill_server@{replica}", "order#1").send(SUCCESS)


def reconciled(*later):
    """Two repeats borrow. Those that are not `later` were recorded before the first had ended."""
    order = Order("pay").send("started reconciling questioned found completed")
    borrowing(borrowing(order.add(charges=[f"{ORDER}1"]).unheard()).unheard())
    for number in {2, 3}.difference(later):
        queued = next(event for event in order.events if event.call.turn == number)
        order.events[order.events.index(queued)] = replace(queued, sequence=1 + number)
    order.events.sort(key=lambda event: event.sequence)
    return order


TWICE, BY_KEY = "both acted for one intent", "all acted for one business key"
NOT_LENT = "not that of an identical call"


@rules(
    (TWICE, hung().send(SUCCESS), hung().send(HELD, of=1)),
    (TWICE, Order().send(RAISED).send(SUCCESS), Order().send(DECLINED).send(SUCCESS)),
    (TWICE, hung().unheard().send(SUCCESS), abandoned().send(SUCCESS)),
    (TWICE, abandoned(noticed_after=-0.5).send(SUCCESS), borrowing(abandoned(noticed_after=-0.5))),
    (
        TWICE,
        abandoned().send(SUCCESS).set(replies=set()),
        abandoned().send(SUCCESS).set(replies={f"{ORDER}1"}),
    ),
    (TWICE, killed("b"), killed("a")),
    (TWICE, abandoned().send(HUNG).send(SUCCESS), abandoned().send(HUNG).send(HELD, of=2)),
    (
        TWICE,
        hung().resolved(1, Effect.APPLIED).send(SUCCESS),
        hung().resolved(1, Effect.NONE).send(SUCCESS, of=1, key="first"),
    ),
    (TWICE, settled(key="another"), settled()),
    (BY_KEY, abandoned("book").send(SUCCESS), borrowing(abandoned("book"))),
    (
        BY_KEY,
        Order("book").send(SUCCESS).again().send(SUCCESS, amount=6),
        Order("book").send(SUCCESS).again().send(HELD, of=1, amount=6),
    ),
    (
        "was ordered 2 times",
        borrowing(Order().send(SUCCESS).again()),
        Order().send(SUCCESS).again().send(SUCCESS),
    ),
    (
        "was ordered 2 times",
        settled().again().send(SUCCESS, of=1, key="first"),
        settled().again().send(SUCCESS),
    ),
    (
        "gave its result to 2",
        borrowing(borrowing(abandoned()).unheard()),
        borrowing(borrowing(abandoned()).unheard(), of=2, output=1),
    ),
    ("gave its result to 2", reconciled(2, 3), reconciled()),
    (NOT_LENT, borrowing(abandoned(), output=2), borrowing(abandoned())),
    (NOT_LENT, borrowing(abandoned(), of=None), borrowing(abandoned())),
    (NOT_LENT, borrowing(abandoned("book"), amount=6), borrowing(abandoned("book"))),
    (NOT_LENT, borrowing(hung()), borrowing(hung().resolved(1, Effect.APPLIED))),
    (
        NOT_LENT,
        borrowing(Order().send(LATE).unheard()),
        Order().send(LATE).unheard().send("queued timed_out:applied", of=1),
    ),
    (
        "not listed as unresolved",
        Order().send(RAISED).add(reviews={f"{ORDER}1": Review(None, False)}),
        Order().send(RAISED),
    ),
    (
        "wrongly listed",
        Order().send(DECLINED).add(reviews={f"{ORDER}1": Review(None, True)}),
        Order().send(DECLINED),
    ),
    ("not listed as ended", hung().set(reviews={}), hung()),
    ("resolved by the kernel", settled(output=1), settled()),
    ("resolved by the kernel", hung().resolved(1, Effect.APPLIED, by="toolkernel"), settled()),
    ("not resolved by its repeat", hung("fetch").send(SUCCESS, of=1, key="first"), settled()),
    (
        "other than the operator's",
        hung().resolved(1, Effect.APPLIED).set(findings={}),
        hung().resolved(1, Effect.APPLIED),
    ),
)
def test_repeats(sign, planted, sound):
    check("repeats", sign, planted, sound)


@rules(
    (
        "has the idempotency key of",
        Order("fetch").send(SUCCESS, key="first").again().send(SUCCESS, of=1, key="first"),
        settled(),
    ),
)
def test_only_a_call_in_doubt_lends_its_key(sign, planted, sound):
    check("once", sign, planted, sound)


@rules(
    ("no reason", Order().send(DECLINED).send(HELD, of=1), hung().send(HELD, of=1)),
    ("no reason", hung().send(HELD), hung().send(HELD, of=1)),
    ("no reason", hung("fetch").send(HELD, of=1), hung("book_by_key").send(HELD, of=1, amount=6)),
    ("no reason", hung().send(HELD, of=1, amount=6), hung("book").send(HELD, of=1, amount=6)),
    (
        "no reason",
        hung().resolved(1, Effect.NONE).send(HELD, of=1),
        hung().send(HELD, of=1).resolved(1, Effect.NONE),
    ),
)
def test_a_denial_needs_a_hold_or_a_business_key(sign, planted, sound):
    check("isolated", sign, planted, sound)


@rules(
    ("illegal order", Planter().call(BORROWED), borrowing(abandoned())),
    ("there are none", Planter().call(""), Order().send("")),
)
def test_only_a_models_call_may_borrow_a_result_or_go_unrecorded(sign, planted, sound):
    check("answered", sign, planted, sound)


@rules(
    (
        "the store does not have",
        hung().retold("It has been found to have taken effect."),
        hung().resolved(1, Effect.APPLIED).retold("It has been found to have taken effect."),
    ),
)
def test_only_a_resolution_changes_an_answers_content(sign, planted, sound):
    check("logged", sign, planted, sound)
