"""An ad server in miniature: it ranks by bid × probability, and reports impressions and clicks.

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
EXPLORE = 0.2  # an ad that is never shown can never prove itself


def main(url: str) -> None:
    ads = list(BIDS)
    shown: Counter[str] = Counter()
    with Client(url, os.environ.get("CLICKPRIOR_API_KEY")) as service:
        service.put_ads([{"id": ad, "topic": number} for number, ad in enumerate(BIDS)])
        for _ in range(1000):
            user = {"id": f"u{random.randrange(5000)}"}
            context = {"site": "1", "slot": "0", "hour": time.gmtime().tm_hour, "connection": "1"}
            answer = service.score(user, ads, context)
            scores = dict(zip(ads, answer.scores, strict=True))
            worth = {ad: BIDS[ad] * scores[ad] for ad in ads}
            ad = random.choice(ads) if random.random() < EXPLORE else max(ads, key=worth.__getitem__)
            shown[ad] += 1

            # A real server sends these in batches, off the request path, and the click whenever it comes.
            name = uuid.uuid4().hex
            events: list[Impression | Click] = [answer.impression(ads.index(ad), name)]
            if random.random() < APPEAL[ad]:
                events.append(Click(type="click", id=name))
            service.send(events)
    for ad, count in shown.most_common():
        print(f"{ad:7} shown {count:4} times, now scored {scores[ad]:.1%}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000")
