"""A loaded version: its features and its three ONNX graphs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from clickprior.arrays import Array, Floats, take
from clickprior.attributes.fields import SideValues
from clickprior.counts.counting import Readings
from clickprior.counts.tastes import NO_TASTES, Tastes
from clickprior.errors import ModelError
from clickprior.features.inputs import Features, PairCounts, SideInputs
from clickprior.features.vocabulary import Vocabulary
from clickprior.models.manifest import AD_GRAPH, AD_VECTORS, GRAPH, VIEWER_GRAPH, VOCABULARY, Manifest
from clickprior.models.positions import SlotTerms

# Stored graphs have these names, which follow the order of `SideInputs` and `LiveInputs`.
AD_INPUTS = ["ad_rows", "ad_items", "ad_weights", "ad_numbers", "ad_vectors", "ad_words"]
VIEWER_INPUTS = ["viewer_rows", "viewer_items", "viewer_weights", "viewer_numbers", "viewer_vectors", "viewer_words"]
VIEWER_INPUTS += ["viewer_counts", "viewer_history", "viewer_recollections"]
PAIR_INPUTS = ["owners", "pair_counts", "pair_corrections"]
PAIR_FIELD_INPUTS = ["pair_rows", "pair_items", "pair_weights", "pair_numbers", "pair_vectors", "pair_words"]
PASS_ADS = 400
"""More than this at once, and the network's activations leave the processor's cache."""
TABLE = "table."
"""An embedding table is an input of the graphs, fed from the memory-mapped file of that name."""


class Graph:
    def __init__(self, path: Path, inputs: Sequence[str], tables: dict[str, Array], threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # From its path, onnxruntime lets a graph name files in its own folder only.
        self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        wanted = {found.name for found in self._session.get_inputs()}
        self._inputs = [(name, index) for index, name in enumerate(inputs) if name in wanted]
        self._tables = {name: tables[name] for name in wanted if name.startswith(TABLE)}
        self.outputs = [found.name for found in self._session.get_outputs()]

    def feeds(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return {name: inputs[index] for name, index in self._inputs} | self._tables

    def run(self, inputs: Sequence[Array], outputs: list[str]) -> list[Array]:
        return self._session.run(outputs, self.feeds(inputs))  # type: ignore[no-any-return]


class Model:
    """The folder must be private and verified: the tables are read from it for as long as the model lives."""

    def __init__(self, version: str, manifest: Manifest, folder: Path, threads: int = 1) -> None:
        self.version, self.manifest, self.folder = version, manifest, folder
        try:
            arrays = {
                name: np.asarray(np.load(folder / name, mmap_mode="c", allow_pickle=False))
                for name in manifest.checksums
                if name.endswith(".npy")
            }
            blend = manifest.features.blend
            tastes = Tastes(arrays[AD_VECTORS], blend.precision) if blend else NO_TASTES
            self.features = Features(manifest.features, Vocabulary(arrays[VOCABULARY]), tastes)
            self.ad_graph = Graph(folder / AD_GRAPH, AD_INPUTS, arrays, threads)
            self._viewer = Graph(folder / VIEWER_GRAPH, VIEWER_INPUTS, arrays, threads)
            tower_outputs = [
                *self._viewer.outputs[:-1],
                *self.ad_graph.outputs[:-1],
            ]  # the last of each is its id's gate
            self.graph = Graph(folder / GRAPH, [*PAIR_INPUTS, *tower_outputs, *PAIR_FIELD_INPUTS], arrays, threads)
            self._slot_terms = SlotTerms(manifest.position_terms)
            self.blank_ad_outputs = self.ad_tower(self.features.ad_side.missing)
            readings = Readings.blank(1, len(manifest.features.keys), 1)
            probe = self.score(self.features.viewer_side.missing, self.features.ad_side.missing, readings)
        except Exception as error:  # onnxruntime's errors have no common base
            raise ModelError(f"it cannot be run: {error}") from None
        if not np.isfinite(probe).all():
            raise ModelError("its scores are not finite")

    def ad_tower(self, ads: SideValues) -> list[Array]:
        """The work that depends on the ad alone, which no request changes."""
        inputs, outputs = self.features.ad(ads), self.ad_graph.outputs[:-1]
        if len(ads.tokens) <= PASS_ADS:
            return self.ad_graph.run(inputs, outputs)
        passes = [self.ad_graph.run(take(inputs, own), outputs) for own in _passes(len(ads.tokens))]
        return [np.concatenate(parts) for parts in zip(*passes, strict=True)]

    def viewer_tower(self, viewers: SideValues, readings: Readings, times: Array | None = None) -> list[Array]:
        """The work that depends on the viewer alone, however many ads it has.

        `times` [viewers] are in Unix seconds, and give the hour and the weekday to a model that reads them.
        """
        inputs = [*self.features.viewer(viewers, times), *self.features.live(readings)]
        return self._viewer.run(inputs, self._viewer.outputs[:-1])

    def combine(
        self,
        viewer_outputs: list[Array],
        owners: Array,
        ad_outputs: list[Array],
        ad_rows: Array,
        pair_counts: PairCounts,
        pair: SideInputs | None = None,
        positions: Array | None = None,
    ) -> Floats:
        """The probability for each pair of a row of the viewer tower's outputs and one of the ad tower's.

        owners       [pairs]    each pair's row of `viewer_outputs`
        ad_rows      [pairs]    and of `ad_outputs`
        pair_counts  [pairs, …]
        pair         [pairs, …] from `features.pair`. Without it, every pair field is missing
        positions    [viewers]  whole numbers: each viewer's slot, or -1 for the log's average slot, which is also
                                what None means. A model without position terms ignores them
        """
        pair_fields = self._pair_fields(pair, len(ad_rows))
        scores = []
        for own in _passes(len(ad_rows)):
            ads = [table.take(ad_rows[own], axis=0) for table in ad_outputs]
            fields = [part[own] for part in pair_fields]
            inputs = [owners[own], *(part[own] for part in pair_counts), *viewer_outputs, *ads, *fields]
            scores += self.graph.run(inputs, self.graph.outputs)
        probabilities = np.concatenate(scores) if len(scores) > 1 else scores[0]
        if positions is None or not self.manifest.position_terms:
            return probabilities
        return self._slot_terms.place(probabilities, positions[owners])

    def _pair_fields(self, pair: SideInputs | None, pairs: int) -> Sequence[Array]:
        side = self.features.pair_side
        if not side.columns:
            return ()
        return pair or take(self.features.pair(side.missing), np.zeros(pairs, np.int64))

    def inputs(
        self,
        viewers: SideValues,
        ads: SideValues,
        readings: Readings,
        pair: SideValues | None = None,
        times: Array | None = None,
    ) -> list[Array]:
        """Of the main graph: for one viewer and many ads, or for a viewer with each ad."""
        owners = np.arange(len(ads.tokens)) % len(viewers.tokens)
        pair_counts = self.features.of_pairs(readings)
        pair_fields = self._pair_fields(self.features.pair(pair) if pair else None, len(owners))
        return [owners, *pair_counts, *self.viewer_tower(viewers, readings, times), *self.ad_tower(ads), *pair_fields]

    def score(
        self,
        viewers: SideValues,
        ads: SideValues,
        readings: Readings,
        pair: SideValues | None = None,
        times: Array | None = None,
    ) -> Floats:
        """All three graphs at once, for the log's average slot."""
        return self.graph.run(self.inputs(viewers, ads, readings, pair, times), self.graph.outputs)[0]

    def gates(self, viewer: SideValues, ads: SideValues, readings: Readings) -> tuple[Floats, Floats]:
        """How much of the user's and of each ad's embedding is its own, not its attributes' prior."""
        inputs = [*self.features.viewer(viewer, None), *self.features.live(readings)]
        (user_gate,) = self._viewer.run(inputs, self._viewer.outputs[-1:])
        return user_gate[:, 0], self.ad_graph.run(self.features.ad(ads), self.ad_graph.outputs[-1:])[0][:, 0]


def _passes(ads: int) -> list[slice]:
    """Of about equal size."""
    passes = -(-ads // PASS_ADS)
    return [slice(ads * index // passes, ads * (index + 1) // passes) for index in range(passes)]
