"""An API whose field names are like no other's. A test copies this file into `llm/apis`."""

from cuemark.llm.apis.common.base import Api, Content
from cuemark.llm.apis.common.dialect import Dialect, stops
from cuemark.llm.apis.common.reading import count, joined, last, last_text
from cuemark.llm.apis.common.writing import as_object
from cuemark.llm.conversation.layout import Layout, sections
from cuemark.llm.conversation.values import Usage
from cuemark.wire.jsonio import objects


class Toy(Api):
    name = "toy"
    path = r"/oracle/(?P<model>\w+)/consult$"
    answer_fields = ("utterances",)
    dialect = Dialect(
        role=("speaker",),
        roles=(("pilgrim", "user"), ("oracle", "assistant")),
        parts=("utterances",),
        text=("words",),
        calls=("errand",),
        results=("tidings",),
        name=("rite",),
        description=("purpose",),
        schema=("form",),
        call_id=("ticket",),
        arguments=("offering",),
        output=("news",),
        stops=stops(end="amen", length="breathless"),
    )

    def layout(self, body, provider, model):
        opening = [*sections(body, "tools", "rites"), *sections(body, "system", "creed")]
        return Layout([*opening, *sections(body, "history", "scroll")])

    def read(self, events):
        said = [one for event in events for one in objects(event.get("utterances"))]
        errands = objects([one.get("errand") for one in said])
        calls = [(errand["rite"], errand["offering"], errand["ticket"]) for errand in errands]
        return Content(joined(one.get("words") for one in said), calls, said, bool(said))

    def usage(self, events):
        toll = last(event.get("toll") for event in events)
        return Usage(count(toll, "heard"), count(toll, "spoken"), count(toll, "recalled"))

    def finish_reason(self, events):
        return last_text(event.get("closing") for event in events)

    def write(self, answer):
        errands = [{"rite": c.name, "offering": as_object(c), "ticket": c.id} for c in answer.tool_calls]
        return {
            "utterances": [{"words": answer.said}, *({"errand": errand} for errand in errands)],
            "closing": "breathless" if answer.finish == "length" else "amen",
            "toll": {
                "heard": answer.input_tokens,
                "spoken": answer.output_tokens,
                "recalled": answer.cache_read,
            },
        }
