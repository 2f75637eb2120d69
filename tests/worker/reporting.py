"""An app for `sagaflow worker`, set up for Sentry as a user would, but with a transport that prints each report."""

import json

import sentry_sdk

from sagaflow import App, Participant, Retry, Saga, Step


class Collect(sentry_sdk.Transport):
    def __init__(self, take):
        super().__init__()
        self.take = take

    def capture_envelope(self, envelope):
        if report := envelope.get_event():
            self.take(report)


def set_up_sentry(take, **options):
    # No integration that patches a library, since the patches would outlast the test.
    sentry_sdk.init(transport=Collect(take), auto_enabling_integrations=False, **options)


STEP = Step("shop.divide", int, keep="it is harmless")
order, shop = Saga("order", int, retry=Retry(attempts=1)).step(STEP), Participant("shop")
shop.action(STEP)(lambda n, ctx: 1 / n)
app = App(sagas=[order], participants=[shop])

if __name__ == "__main__":
    from sagaflow.cli import main

    sentry_sdk.init(transport=Collect(lambda report: print(json.dumps(report), flush=True)))
    main()
