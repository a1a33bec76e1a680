"""An ad server in miniature: it ranks by bid × draw, prices by score, and reports impressions and clicks.

Start `clickprior demo`, then run: python examples/ad_server.py [URL]
"""

import os
import random
import sys
import time
import uuid
from collections import Counter

from clickprior.client import Client
from clickprior.schemas import Click, Impression

BIDS = {"boots": 0.50, "kettle": 0.80, "sofa": 0.40}  # paid for a click
APPEAL = {"boots": 0.15, "kettle": 0.01, "sofa": 0.03}  # the visitors' secret, which the service has to learn
RESERVE = 0.002  # the least that an impression is sold for


def main(url: str) -> None:
    ads = list(BIDS)
    shown: Counter[str] = Counter()
    spent = dict.fromkeys(ads, 0.0)
    with Client(url, os.environ.get("CLICKPRIOR_API_KEY")) as service:
        service.put_ads([{"id": ad, "topic": number} for number, ad in enumerate(BIDS)])
        for _ in range(1000):
            user = {"id": f"u{random.randrange(5000)}"}
            context = {"site": "1", "slot": "0", "hour": time.gmtime().tm_hour, "connection": "1"}
            answer = service.score(user, ads, context, explore=True)
            assert answer.draws is not None
            scores = dict(zip(ads, answer.scores, strict=True))
            # An ad that is never shown can never prove itself. Its draws vary widely, so now and then it wins.
            worth = {ad: BIDS[ad] * draw for ad, draw in zip(ads, answer.draws, strict=True)}
            ad = max(ads, key=worth.__getitem__)
            # A click costs what would match the best rival, by the scores: no price depends on the luck of a draw.
            rival = max(RESERVE, *(BIDS[other] * scores[other] for other in ads if other != ad))
            price = min(BIDS[ad], rival / scores[ad])
            shown[ad] += 1

            # A real server sends these in batches, off the request path, and the click whenever it comes.
            name = uuid.uuid4().hex
            events: list[Impression | Click] = [answer.impression(ads.index(ad), name)]
            if random.random() < APPEAL[ad]:
                events.append(Click(type="click", id=name))
                spent[ad] += price
            service.send(events)
    for ad, count in shown.most_common():
        print(f"{ad:7} shown {count:4} times, paid {spent[ad]:5.2f}, now scored {scores[ad]:.1%}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000")
