"""One worker: the handlers behind every route. The in-process scorer calls the same ones."""

import asyncio
import logging
import random
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Floats
from clickprior.attributes.fields import Fields, Record
from clickprior.bodies import Listing, check_records, count_pieces
from clickprior.errors import FieldError, Unavailable, as_os_errors
from clickprior.events.backlog import Backlog
from clickprior.events.cataloguing import Cataloguer
from clickprior.events.checking import checked_id
from clickprior.events.completing import Copying
from clickprior.events.intake import Intake
from clickprior.events.tickets import Tickets
from clickprior.meter import Meter
from clickprior.models.comparing import read_comparisons
from clickprior.models.loader import Loader
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore
from clickprior.models.ownership import other_owner
from clickprior.models.rollout import ActiveVersions, Rollout
from clickprior.schemas import (
    MAX_ID_CHARACTERS,
    MAX_IGNORED,
    DeletedResponse,
    Event,
    EventsResponse,
    ExplainResponse,
    ModelResponse,
    StoredResponse,
    VersionInfo,
)
from clickprior.scoring.batching import Answer, Batcher
from clickprior.scoring.explaining import explain
from clickprior.scoring.gaps import NO_GAPS, Gaps, expected_by, find_gaps
from clickprior.scoring.lookup import Lookup
from clickprior.scoring.pipeline import Pipeline
from clickprior.scoring.request import ScoringRequest
from clickprior.scoring.shadow import Shadow
from clickprior.scoring.shared_reads import SharedReads
from clickprior.settings import Settings
from clickprior.store import open_store, totals
from clickprior.store.catalogue import ADS, USERS
from clickprior.store.metadata import read_metadata
from clickprior.store.trials import Trial
from clickprior.store.watch import Watch

logger = logging.getLogger("clickprior")
MAX_EXPLAINED_ADS, MAX_EXPLAINED_BYTES = 100, 64 << 10


class Scored(NamedTuple):
    """A `ScoreResponse` without its request id, and with its scores still an array."""

    model_version: str
    scores: Floats
    degraded: bool
    ignored: list[str]
    gaps: Gaps
    draws: Floats | None

    def as_plain(self, request_id: str) -> dict[str, Any]:
        """The response's keys, without the lists that are empty."""
        plain = {
            "request_id": request_id,
            "model_version": self.model_version,
            "scores": self.scores,
            "degraded": self.degraded,
        }
        if self.draws is not None:
            plain["draws"] = self.draws
        if self.ignored or self.gaps is not NO_GAPS:
            lists = {"ignored": self.ignored, **self.gaps._asdict()}
            plain |= {key: names for key, names in lists.items() if names}
        return plain

    def as_fields(self, request_id: str) -> dict[str, Any]:
        plain = self.as_plain(request_id)
        return plain | {key: plain[key].tolist() for key in ("scores", "draws") if key in plain}


class Service:
    def __init__(self, settings: Settings) -> None:
        self._store_name = "Redis" if settings.redis_url else f"The embedded store in {settings.own_data_dir}"
        self.store, self.meter = open_store(settings), Meter()
        self.watch = Watch(self.store, settings)
        self._lookup = lookup = Lookup(SharedReads(self.store, settings.deadline_ms / 1000), self.watch)
        self._pipeline = Pipeline(lookup)
        self._batcher, self._shadow = Batcher(self._pipeline, self.meter), Shadow(self._pipeline, self.store)
        self._intake = Intake(settings, self.store, lambda changed: lookup.take_over(*changed), self.watch.is_sure)
        self.backlog = Backlog(settings.event_log_url)
        self._cataloguer = Cataloguer(settings.event_log_url, self.store)
        self._pair_names: frozenset[str] = frozenset()
        loader = Loader(ModelStore(settings.model_store), settings.own_data_dir / "models")
        self.rollout = Rollout(loader, self.store, self._pipeline.warm, self._use)
        if settings.namespace:
            threading.Thread(target=_say_whose_models, args=[settings], daemon=True).start()

    def _use(self, active: ActiveVersions) -> None:
        models = active.models.values()
        self._pipeline.keep_only(models)
        keys = [key for model in models for key in model.features.keys.names]
        self._intake.counter.start_with(keys)
        self._intake.counter.versions.use(model.version for model in models)
        self.watch.need(keys)
        # What one model in use takes from the catalogue stays there, even if another has it as a pair field.
        fields = [model.features.spec.fields for model in models]
        stored_names = {name for each in fields for name in each.ad.names}
        self._pair_names = frozenset(name for each in fields for name in each.pair.names) - stored_names
        self._intake.counter.pair_names = self._pair_names
        self._intake.counter.ad_copying = Copying.of(each.ad for each in fields)
        self._intake.counter.user_copying = Copying.of(each.user for each in fields)
        trials = active.pointer.trials()
        self._intake.counter.tickets = Tickets(self.store, trials, self._rescore) if trials else None

    async def _rescore(self, trial: Trial, impressions: Sequence[Event]) -> dict[str, tuple[float, float]]:
        active = self.rollout.active
        live, shadow = active.live, active.shadow
        if not live or not shadow or (live.version, shadow.version) != (trial.live_version, trial.version):
            return {}
        return await self._shadow.rescore(live, shadow, active.pointer.shadow_share, impressions)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with suppress(Unavailable):  # scoring goes on without the store, but not with one of another format
            await read_metadata(self.store)
        await self.rollout.update()
        await self.watch.look()
        if self.rollout.active.live:
            await self._warm_up(self.rollout.active.live)
        elif not self.rollout.refused:
            logger.warning("No model is live yet. Run `clickprior train CONFIG`; this service will pick it up.")
        following = [asyncio.create_task(self.rollout.follow()), asyncio.create_task(self.watch.follow())]
        try:
            yield
        finally:
            while running := [task for task in following if task.cancel()]:
                await asyncio.wait(running, timeout=0.1)  # a read that ends at that moment swallows a cancellation
            await self._shadow.close()
            await self._intake.close()
            self._cataloguer.close()
            await self.store.close()

    async def _warm_up(self, model: Model) -> None:
        """Load the compiled loops and open a connection before the first request has to."""
        await self._pipeline.score(
            model, [ScoringRequest.parse(b'{"user": {"id": "-"}, "ads": ["-"], "explore": true}')]
        )
        count_pieces(b"")
        self._intake.counter.warm_up()
        with suppress(Unavailable):
            shown = (await totals.read_total(self.store))["impressions"][0, 0]
            if shown or not model.features.spec.priors:
                logger.info("%s has counted %d impressions.", self._store_name, shown)
            else:
                advice = "Run `clickprior backfill CONFIG`, or check --redis-url."
                logger.warning("%s is empty, so every user and ad scores as new. %s", self._store_name, advice)

    async def score(self, request: ScoringRequest) -> Scored:
        active = self.rollout.active
        model = active.for_user(request.user.get("id"))
        answers = []
        for part in request.parts() if request.ads else ():
            answers.append(await self._batcher.submit(model, part))
            if active.shadow and random.random() < active.pointer.shadow_share:
                self._shadow.offer(active.shadow, part, answers[-1].scores)
        scores, degraded, ignored, gaps, draws = Answer.joined(answers or [_without_ads(request)])
        return Scored(model.version, scores, degraded, self._ignored(model, request, ignored), gaps, draws)

    def _ignored(self, model: Model, request: ScoringRequest, of_ads: list[str]) -> list[str]:
        fields = model.features.spec.fields
        unread = fields.user.unread(request.user, "user") + fields.context.unread(request.context, "context")
        return self._noted(unread + of_ads)

    def _noted(self, ignored: list[str]) -> list[str]:
        ignored = [name[:MAX_ID_CHARACTERS] for name in sorted(ignored)[:MAX_IGNORED]]
        for name in ignored:
            self.meter.note_ignored(name)
        return ignored

    async def explain(self, request: ScoringRequest, request_id: str) -> ExplainResponse:
        if not 0 < len(request.ads) <= MAX_EXPLAINED_ADS:
            raise FieldError(f"must have from 1 to {MAX_EXPLAINED_ADS} ads to explain", "ads")
        if request.size_bytes > MAX_EXPLAINED_BYTES:
            raise FieldError(f"must have at most {MAX_EXPLAINED_BYTES:,} bytes to be explained; send fewer ads")
        check_records(request.ads, "ads")
        model = self.rollout.active.for_user(request.user.get("id"))
        explained = await self._pipeline.score(model, [request], in_full=True)
        ignored = self._ignored(model, request, explained.batch.ignored.get(0, []))
        gaps = find_gaps(explained.batch, explained.degraded).get(0, NO_GAPS)
        draws = explained.beliefs.draw(np.random.default_rng()) if explained.beliefs and request.explore else None
        scored = Scored(model.version, explained.scores, explained.degraded, ignored, gaps, draws)
        why = await explain(explained)
        return ExplainResponse(**why._asdict(), **scored.as_fields(request_id))

    @property
    def _fields(self) -> Fields:
        return live.features.spec.fields if (live := self.rollout.active.live) else Fields()

    async def events(self, events: Listing) -> EventsResponse:
        live = self.rollout.active.live
        find_missing = expected_by(live).missing_in_events if live else None
        response = await self._intake.events(events, self._fields, find_missing)
        if not live:
            response.ignored = []  # the first version may read any of them
        self.meter.counts["events", "accepted"] += response.accepted
        self.meter.counts["events", "duplicate"] += response.duplicates
        response.ignored = self._noted(response.ignored)
        return response

    async def put_ads(self, ads: Listing) -> StoredResponse:
        response = await self._cataloguer.put(ADS, ads, self._fields, never=self._pair_names)
        self._lookup.note_changed_ads()
        response.ignored = self._noted(response.ignored)
        return response

    async def put_users(self, users: Listing) -> StoredResponse:
        response = await self._cataloguer.put(USERS, users, self._fields)
        response.ignored = self._noted(response.ignored)
        return response

    async def get_ad(self, ad_id: str) -> Record:
        return await self._cataloguer.get(ADS, checked_id(ad_id, "id"))

    async def delete_ad(self, ad_id: str) -> DeletedResponse:
        ad_id = checked_id(ad_id, "id")
        deleted = await self._cataloguer.delete(ADS, ad_id)
        self._lookup.note_changed_ads()
        return DeletedResponse(deleted=deleted)

    async def describe(self) -> ModelResponse:
        active = self.rollout.active
        canary_share = active.pointer.canary_share if active.canary else 0
        shares = {"live": 1 - canary_share, "canary": canary_share, "shadow": active.pointer.shadow_share}
        versions = {}
        for role, model in active.models.items():
            versions[role] = info = VersionInfo(
                version=model.version,
                share=shares[role],
                backbone=model.manifest.config["model"]["name"],
                fields=model.features.spec.fields,
                count_keys=[list(prior.key) for prior in model.features.spec.priors],
                position_terms=model.manifest.position_terms,
                missing_shares=model.manifest.missing_shares,
            )
            with suppress(Unavailable, TimeoutError):
                info.outcomes, info.shadowing = await asyncio.wait_for(totals.report(self.store, model.version), 0.5)
        comparisons = []
        with suppress(Unavailable, TimeoutError):
            comparisons = await asyncio.wait_for(read_comparisons(self.store, active.pointer), 0.5)
        return ModelResponse(
            model_version=active.live and active.live.version,
            refused=self.rollout.refused,
            rollback_target=active.pointer.rollback_target,
            hold=active.pointer.hold,
            comparisons=comparisons,
            **versions,
        )


def _without_ads(request: ScoringRequest) -> Answer:
    nothing = np.empty(0, np.float32)
    return Answer(nothing, False, [], NO_GAPS, nothing if request.explore else None)


def _say_whose_models(settings: Settings) -> None:
    with suppress(OSError), as_os_errors():  # a worker starts without its model store, on the version that last served
        if owner := other_owner(settings):
            logger.warning("This serves the models of %s. If it should have its own, check --model-store.", owner)
