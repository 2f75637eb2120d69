"""A client. It carries out the requests on its standard input all at once, and prints an answer for each.

A request has a `saga` and an `id`. With an `input` it starts that run, and `then` lists methods of the handle to call.
"""

import asyncio
import json
import sys

from shop import SAGAS, Order

from sagaflow import Client, SagaflowError


async def carry_out(client, saga, id, input, by_name, then, timeout):
    answer = {}
    try:
        if input is None:
            handle = client.handle(SAGAS[saga], id)
        else:
            given = (saga, input) if by_name else (SAGAS[saga], Order(token=id, **input))
            handle = await client.start(*given, id=id, labels={"shop": "north"}, context={"tenant": "acme"})
        for method, *arguments in then:
            run = await getattr(handle, method)(*arguments, timeout=timeout)
            answer = {"status": run.status, "code": run.failure and run.failure.code}
            if saga == "order" and run.status == "completed":
                answer["output"] = run.output
    except SagaflowError as error:
        return {"error": type(error).__name__}
    return answer


async def main(requests):
    async with Client() as client:
        return await asyncio.gather(*(carry_out(client, **request) for request in requests))


print(json.dumps(asyncio.run(main(json.load(sys.stdin)))))
