"""A saga whose input is nearly as large as a payload can be."""

from sagaflow import App, Participant, Saga, Step

TEXT_BYTES = 900_000

measure = Step("scales.measure", str, int, keep="it changes nothing")
weigh = Saga("weigh", str).step(measure)
scales = Participant("scales")


@scales.action(measure)
async def length_of(text, ctx):
    return len(text)


app = App(sagas=[weigh], participants=[scales])
