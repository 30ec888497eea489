"""Images and sounds in the answers to a model."""

import base64

from anthropic import types as anthropic

from tests.support.answering import (
    answer,
    assert_fits,
    each_dialect,
)
from tests.support.dialect_tools import JPEG, PNG, WAV


def test_anthropic_gets_the_image_of_a_failed_call_after_the_results(session):
    calls = [("a", "show", {"files": ["png"], "fail": True}), ("b", "add", {"a": 1, "b": 2})]
    [answered] = messages = answer(session, "anthropic", calls)
    assert_fits(anthropic.MessageParam, messages)
    [failed, added, caption, image] = answered["content"]
    assert (failed["is_error"], added["type"]) == (True, "tool_result")
    assert [block["type"] for block in failed["content"]] == ["text"]
    assert caption["text"] == "From the tool call a:"
    assert base64.b64decode(image["source"]["data"]) == PNG


@each_dialect
def test_an_images_type_is_read_from_its_bytes(session, dialect):
    messages = answer(session, dialect, [("a", "show", {"files": ["jpeg", "html", "huge"]})])
    encoded = base64.b64encode(JPEG).decode()
    url = f"data:image/jpeg;base64,{encoded}"
    match dialect:
        case "anthropic":
            [_, image] = messages[0]["content"][0]["content"]
            assert image["source"] == {
                "type": "base64",
                "media_type": "image/jpeg",
                "data": encoded,
            }
        case "openai":
            assert messages[1]["content"][1:] == [{"type": "image_url", "image_url": {"url": url}}]
        case "openai-responses":
            assert messages[0]["output"][1:] == [{"type": "input_image", "image_url": url}]
        case "gemini":
            [_, image] = messages[1]["parts"]
            assert image == {"inline_data": {"mime_type": "image/jpeg", "data": encoded}}
        case "bedrock":
            [_, image] = messages[0]["content"][0]["toolResult"]["content"]
            assert image == {"image": {"format": "jpeg", "source": {"bytes": JPEG}}}


def test_images_past_a_providers_limits_are_left_out(session):
    [answered] = answer(session, "anthropic", [("a", "show", {"files": ["tall"]})])
    assert [block["type"] for block in answered["content"][0]["content"]] == ["text"]
    calls = [("", "show", {"files": files}) for files in (["tall"], ["png"] * 15, ["png"] * 15)]
    [answered] = answer(session, "bedrock", calls)
    assert [len(each["toolResult"]["content"][1:]) for each in answered["content"]] == [0, 15, 5]


def test_a_sound_goes_to_the_providers_that_take_one(session):
    calls, encoded = [("a", "speak", {})], base64.b64encode(WAV).decode()
    [_, sound] = answer(session, "openai", calls)[1]["content"]
    assert sound["input_audio"] == {"data": encoded, "format": "wav"}
    [_, sound] = answer(session, "gemini", calls)[1]["parts"]
    assert sound["inline_data"] == {"mime_type": "audio/wav", "data": encoded}
    assert len(answer(session, "anthropic", calls)[0]["content"][0]["content"]) == 1
